// Collects Faster R-CNN's region proposals. A work-item takes a stretch of one anchor's cells.
// scores: [batch, 2, num_anchors, cells]. deltas: [batch, num_anchors, 4, cells]. anchors: [num_anchors] sizes.

#include "nms_candidates.cl"

kernel void proposal(global const input_t *scores, global const input_t *deltas, global const float2 *anchors,
                     global Candidate *candidates, global Tally *tallies, int capacity, int batch, int num_anchors,
                     int height, int width, float first_centre, float stride, float coordinate_scale,
                     float size_scale, int clip, float input_height, float input_width, float min_height,
                     float min_width) {
    const int cells = height * width;
    const Stretch own = my_stretch(batch * num_anchors, cells);
    const int image = own.block / num_anchors, anchor = own.block % num_anchors;
    CandidateWriter part;
    open_writer(&part, candidates, tallies, capacity, image);
    for (int cell = own.begin; cell < own.end; cell++) {
        global const input_t *t = deltas + own.block * 4 * cells + cell;
        const float2 shift = (float2)(load(t, 0), load(t, cells)) / coordinate_scale;
        const float2 growth = (float2)(load(t, 2 * cells), load(t, 3 * cells)) / size_scale;
        const float2 centre = (float2)(cell % width, cell / width) * stride + first_centre;
        float4 box = corners_of(centre + shift * anchors[anchor], exp(growth) * anchors[anchor]);
        if (clip) box = clip_box(box, input_width - 1.0f, input_height - 1.0f);
        if (box.s2 - box.s0 + 1.0f < min_width || box.s3 - box.s1 + 1.0f < min_height) continue;
        const float score = load(scores, ((2 * image + 1) * num_anchors + anchor) * cells + cell);
        const Candidate found = {box, 0.0f, score, 0, cell * num_anchors + anchor};
        add_if_finite(&part, found);
    }
    flush_writer(&part);
}
