// Thresholds, decodes and piles up the candidates of one detector head, of any family, in one pass.
//
// Nearly every row is hopeless, and its gate shows that: its objectness, or else its scores. So the gate is
// read in bulk, as stored, and only rows with a value above `gate_hopeless` are examined.

#include "heads.cl"

typedef struct {
    global const uchar *boxes, *scores, *objectness, *class_ids, *extras;  // the last three may be null
    global const float *anchors, *priors;
} Tensors;

INLINE Candidate decode_row(global const Head *head, Tensors in, Place at) {
    Candidate row = {0.0f};
    if (head->oriented) row.angle = decode_angle(head, fields_at(in.extras, &head->extras, at));
    row.box = decode_box(head, at, fields_at(in.boxes, &head->boxes, at), row.angle, in.anchors, in.priors);
    row.index = (uint)(head->first_row + at.cell * head->num_anchors + at.anchor) * head->num_classes;
    if (in.class_ids) {
        const float named = rint(field(fields_at(in.class_ids, &head->class_ids, at), 0));
        if (named >= 0.0f && named <= 16777216.0f) row.class_id = named;
        else row.box = NAN;
    }
    return row;
}

INLINE Candidate as_class(Candidate row, int class_id, float score) {
    row.class_id += class_id;
    row.index += class_id;
    row.score = score;
    return row;
}

// Adds each class of one row that passes, or only the best. No score field at or below `hopeless` can pass;
// under a softmax, that bound is on the field less the row's largest. If `only` is not -1, it is the best class.
SHARED void examine(global const Head *head, Tensors in, Place at, int only, Pile *pile) {
    const float threshold = head->score_threshold, hopeless = head->hopeless;
    const int classes = head->num_classes, background = head->background;
    const bool logits = head->logits, joint = logits && head->softmax;
    float objectness = 1.0f;
    if (in.objectness) {
        objectness = field(fields_at(in.objectness, &head->objectness, at), 0);
        if (logits) objectness = sigmoid(objectness);
        if (objectness <= threshold) return;
    }
    const Fields scores = fields_at(in.scores, &head->scores, at);
    float top = joint ? -INFINITY : 0.0f, sum = 0.0f;
    for (int c = 0; joint && c < classes; c++) {
        const float v = field(scores, c);
        top = v > top || v != v ? v : top;
    }

    Candidate row;
    float best_score = threshold;
    int best = -1;
    bool decoded = false, damaged = objectness != objectness;
    for (int c = MAX(only, 0); c < (only < 0 ? classes : only + 1); c++) {
        const float v = field(scores, c) - top;
        if (v <= hopeless || c == background) continue;
        if (joint && sum == 0.0f)
            for (int other = 0; other < classes; other++) sum += exp(field(scores, other) - top);
        const float score = objectness * (joint ? exp(v) / sum : logits ? sigmoid(v) : v);
        if (score <= threshold) continue;
        if (!decoded) row = decode_row(head, in, at);
        decoded = true;
        if (!is_sound(row) || !(score < INFINITY)) {
            damaged = true;
        } else if (head->multi_label) {
            add_candidate(pile, as_class(row, c, score));
        } else if (score > best_score) {
            best_score = score;
            best = c;
        }
    }
    if (best >= 0) add_candidate(pile, as_class(row, best, best_score));
    if (damaged) atomic_inc(&pile->tally->dropped);
}

// Whether any of `count` neighbouring values is above `hopeless`, or NaN.
INLINE bool any_hope(global const input_t *p, int count, float hopeless) {
    intv hope = 0;
    if (count >= LANES) {
        for (int i = 0; i < count; i += LANES) hope |= !(load_lanes(p + min(i, count - LANES)) <= hopeless);
        return any_lane(hope);
    }
    for (int i = 0; i < count; i++)
        if (!(load(p, i) <= hopeless)) return true;
    return false;
}

#if LANES == 16 && INPUT_INTEGER
#define JOIN(type, n) type##n
#define VECTOR_OF(type) JOIN(type, 16)
// The largest of `top` and eight planes, at LANES cells. A plane past the `last` repeats it.
INLINE floatv top_of_eight(global const input_t *p, int step, int last, floatv top) {
    VECTOR_OF(input_t) most = vload16(0, p);
#pragma unroll
    for (int k = 1; k < 8; k++) {
        const VECTOR_OF(input_t) v = vload16(0, p + MIN(k, last) * step);
        most = MAX(v, most);
    }
    return MAX(convert_float16(most), top);
}
#else
// The same, or NaN if any is not finite.
INLINE floatv top_of_eight(global const input_t *p, int step, int last, floatv top) {
    floatv sum = 0.0f;
#pragma unroll
    for (int k = 0; k < 8; k++) {
        const floatv v = load_lanes(p + MIN(k, last) * step);
        top = MAX(v, top);
        sum += v;
    }
    return top + sum * 0.0f;
}
#endif

// For LANES cells, the first of the planes that holds `top`, or -1.
INLINE intv planes_with(floatv top, global const input_t *p, int planes, int step) {
    intv first = -1;
#pragma unroll 8
    for (int plane = planes - 1; plane >= 0; plane--) first = load_lanes(p + plane * step) == top ? plane : first;
    return first;
}

// A work-item takes a stretch of the cells of one anchor in one image.
kernel void find_candidates(global const Head *head, global const input_t *gate, global const uchar *boxes,
                            global const uchar *scores, global const uchar *objectness,
                            global const uchar *class_ids, global const uchar *extras,
                            global const float *anchors, global const float *priors, global Candidate *pile,
                            global Tally *tallies, int capacity) {
    const Stretch mine = my_stretch(head->batch * head->num_anchors, head->height * head->width);
    const int begin = mine.begin, count = mine.end - begin, fields = head->gate_fields;
    const int cell_step = head->gate.cell_step, field_step = head->gate.field_step;
    const float hopeless = head->gate_hopeless;
    Place at = {mine.block / head->num_anchors, mine.block % head->num_anchors, begin};
    if (count <= 0) return;
    gate += first_field(&head->gate, at);

    const Tensors in = {boxes, scores, objectness, class_ids, extras, anchors, priors};
    Pile own;
    open_pile(&own, pile, tallies, capacity, at.image);

    // Where each field is a plane, eight at a time is as many streams as a CPU fetches ahead.
    const int runs = cell_step == 1 && (field_step > 1 || fields == 1) ? count / LANES : 0;
    floatv tops[RUNS];
    for (int f = 0; f < fields; f += 8)
        for (int run = 0; run < runs; run++) {
            const floatv top = f ? tops[run] : -INFINITY;
            tops[run] = top_of_eight(gate + f * field_step + run * LANES, field_step, fields - 1 - f, top);
        }
    for (int run = 0; run < runs; run++) {
        const intv hopes = !(tops[run] <= hopeless);
        if (!any_lane(hopes)) continue;
        int is_hopeful[LANES], best[LANES];
        write_lanes(hopes, is_hopeful);
        write_lanes(head->gate_picks < 0 ? -1 : planes_with(tops[run], gate + run * LANES, fields, field_step), best);
        for (int lane = 0; lane < LANES; lane++) {
            at.cell = begin + run * LANES + lane;
            if (is_hopeful[lane]) examine(head, in, at, best[lane] < 0 ? -1 : head->gate_picks + best[lane], &own);
        }
    }

    for (int i = runs * LANES; i < count; i++) {
        bool hope = field_step == 1 && any_hope(gate + i * cell_step, fields, hopeless);
        for (int f = 0; field_step > 1 && f < fields; f++)
            hope |= !(load(gate, i * cell_step + f * field_step) <= hopeless);
        at.cell = begin + i;
        if (hope) examine(head, in, at, -1, &own);
    }
    flush_pile(&own);
}

// Reads the keypoints or mask coefficients of the survivors that came from this head.
// A group takes one image, and a work-item one field at a time. gathered: [survivors, count].
kernel void gather_extras(global const Head *head, global const uchar *extras, global Tally *tallies,
                          global float *gathered) {
    global const Candidate *survivors = survivors_of(tallies, head->batch);
    const int image = get_group_id(0), first = tallies[image].start, count = head->count;
    FOR_EACH(i, first * count, (first + tallies[image].kept) * count) {
        const int row = (int)(survivors[i / count].index / head->num_classes) - head->first_row;
        if (row < 0 || row >= head->height * head->width * head->num_anchors) continue;
        const Place at = {image, row % head->num_anchors, row / head->num_anchors};
        float v = field(fields_at(extras, &head->extras, at), i % count);
        const int axis = head->point_size ? i % head->point_size : -1;
        if (axis >= 0 && head->coding != DISTANCES) {
            v *= axis == 0 ? head->point_x : axis == 1 ? head->point_y : 1.0f;
        } else if (axis == 2) {
            v = sigmoid(v);
        } else if (axis >= 0) {
            const float2 point = corner_of(head, at) + (head->squashed ? 2.0f * v : v + 0.5f);
            v = axis == 0 ? point.x * head->unit_x : point.y * head->unit_y;
        }
        gathered[i] = v;
    }
}
