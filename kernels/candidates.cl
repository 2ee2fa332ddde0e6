// Thresholds, decodes and piles up the candidates of one detector head, in one pass.

#include "pile.cl"

enum { LOGITS, REGION, ACTIVATED };  // as plans.Values

INLINE float sigmoid(float v) { return 1.0f / (1.0f + exp(-v)); }

// A work-item takes one anchor at one cell at a time, and a group `span` cells of one anchor.
// Field f of an anchor is at image * image_step + anchor * anchor_step + cell * cell_step + f * field_step;
// the fields are x, y, w, h, objectness and the classes. anchors: [num_anchors] sizes in input pixels.
// No stored value at or below `hopeless` can give a passing score, so most cells cost one read.
kernel void find_candidates(global const input_t *x, global const float2 *anchors, global Candidate *pile,
                            global Tally *tallies, int capacity, int height, int width, int num_anchors,
                            int num_classes, int image_step, int anchor_step, int cell_step, int field_step,
                            float stride_y, float stride_x, float scale_xy, int softmax, int squared_sizes,
                            int first_row, int values, int multi_label, float score_threshold, float hopeless,
                            int span) {
    const int cells = height * width, spans = ceil_div(cells, span), begin = get_group_id(0) % spans * span;
    const int anchor = get_group_id(0) / spans % num_anchors, image = get_group_id(0) / spans / num_anchors;
    const bool logits = values == LOGITS, joint = logits && softmax;
    global Tally *tally = tallies + image;
    pile += (size_t)image * capacity;
    x += image * image_step + anchor * anchor_step;
#define FIELD(f) load(x, cell * cell_step + (f) * field_step)
#define ACTIVE(v) (logits ? sigmoid(v) : (v))

    FOR_EACH(cell, begin, min(begin + span, cells)) {
        if (FIELD(4) <= hopeless) continue;
        const float objectness = ACTIVE(FIELD(4));
        if (objectness <= score_threshold) continue;

        const float2 offset = (float2)(ACTIVE(FIELD(0)), ACTIVE(FIELD(1)));
        const float2 corner = (float2)(cell % width, cell / width);
        const float2 centre = (corner + (offset - 0.5f) * scale_xy + 0.5f) * (float2)(stride_x, stride_y);
        float2 size = (float2)(FIELD(2), FIELD(3));
        if (squared_sizes) {
            size = 2.0f * (float2)(ACTIVE(size.x), ACTIVE(size.y));
            size *= size;
        } else {
            size = values == ACTIVATED ? size / (1.0f - size) : exp(size);
        }
        const float2 reach = size * anchors[anchor] * 0.5f;
        const float4 box = (float4)(centre - reach, centre + reach);
        const bool finite = is_finite_box(box);

        float top = -INFINITY, sum = 0.0f;
        for (int c = 0; joint && c < num_classes; c++) top = LARGER(FIELD(5 + c), top);
        for (int c = 0; joint && c < num_classes; c++) sum += exp(FIELD(5 + c) - top);

        const uint index = (uint)(first_row + cell * num_anchors + anchor) * num_classes;
        float best_score = score_threshold;
        int best = -1;
        bool damaged = isnan(objectness);
        for (int c = 0; c < num_classes; c++) {
            const float v = FIELD(5 + c);
            if (!joint && v <= hopeless) continue;
            const float score = objectness * (joint ? exp(v - top) / sum : ACTIVE(v));
            if (score <= score_threshold) continue;
            if (isnan(score) || !finite) {
                damaged = true;
            } else if (multi_label) {
                add_candidate(pile, tally, capacity, box, score, c, index + c);
            } else if (score > best_score) {
                best_score = score;
                best = c;
            }
        }
        if (best >= 0) add_candidate(pile, tally, capacity, box, best_score, best, index + best);
        if (damaged) atomic_inc(&tally->dropped);
    }
}
