// Collects Faster R-CNN's region proposals. A work-item takes a stretch of one anchor's cells.
// scores: [batch, 2, num_anchors, cells]. deltas: [batch, num_anchors, 4, cells]. anchors: [num_anchors] sizes.

#include "common_lanes.cl"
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
    global const input_t *changes = deltas + own.block * 4 * cells;
    scores += ((2 * image + 1) * num_anchors + anchor) * cells;
    for (int first = own.begin; first < own.end; first += LANES) {
        const int count = MIN(own.end - first, LANES);
        const intv rows = (LANE_NUMBERS + first) / width, places[2] = {LANE_NUMBERS + first - rows * width, rows};
        float lows[2][LANES], highs[2][LANES];
#pragma unroll
        for (int axis = 0; axis < 2; axis++) {
            const float size = axis ? anchors[anchor].y : anchors[anchor].x;
            const floatv shift = load_run(changes + axis * cells + first, 1, count, 0.0f) / coordinate_scale;
            const floatv growth = load_run(changes + (2 + axis) * cells + first, 1, count, 0.0f) / size_scale;
            const floatv centre = to_floatv(places[axis]) * stride + first_centre + shift * size;
            const floatv reach = exp(growth) * size * 0.5f;
            write_lanes(centre - reach, lows[axis]), write_lanes(centre + reach, highs[axis]);
        }
        for (int i = 0; i < count; i++) {
            float4 box = (float4)(lows[0][i], lows[1][i], highs[0][i], highs[1][i]);
            if (clip) box = clip_box(box, input_width - 1.0f, input_height - 1.0f);
            if (box.s2 - box.s0 + 1.0f < min_width || box.s3 - box.s1 + 1.0f < min_height) continue;
            const Candidate found = {box, 0.0f, load(scores, first + i), 0, (first + i) * num_anchors + anchor};
            add_if_finite(&part, found);
        }
    }
    flush_writer(&part);
}
