// Thresholds and decodes the candidates of one detector head, of any family, in one pass.
//
// Nearly every row scores too low, and its gate shows that: its objectness, or else its class scores. So the gate is
// read in bulk, as stored, and only rows with a value above `reject_bound` are examined.

#include "decode_heads.cl"

// Returns a row as a candidate, still without its class and score.
INLINE Candidate decode_row(global const Head *head, Tensors in, Row row, int class_id) {
    Candidate found = {0.0f};
    if (head->extras.kind == EXTRA_ANGLE) found.angle = decode_angle(head, in, row);
    found.box = decode_box(head, in, row, class_id, found.angle);
    found.index = (uint)(head->first_row + row.cell * head->priors_per_cell + row.prior) * head->scoring.classes;
    if (in.class_ids) {
        const float named = rint(field(FIELDS(class_ids, row), 0));
        if (named >= 0.0f && named <= 16777216.0f) found.class_id = named;
        else found.box = NAN;
    }
    return found;
}

INLINE void add_class(global const Head *head, Tensors in, CandidateWriter *candidates, Candidate found, int class_id,
                      float score) {
    bool is_wanted = !head->only_count;
    for (int i = 0; i < head->only_count; i++) is_wanted |= in.only[i] == found.class_id + class_id;
    if (!is_wanted) return;
    global const Bounds *bounds = &head->bounds;
    found.box = clipped(bounds, found.box);
    if (found.box.s2 - found.box.s0 < bounds->min_size || found.box.s3 - found.box.s1 < bounds->min_size) return;
    found.box *= (float2)(bounds->scale_x, bounds->scale_y).xyxy;
    found.class_id += class_id;
    found.index += class_id;
    found.score = score;
    add_candidate(candidates, found);
}

// Returns true if none of the eight cells around a row has a larger field for this class.
INLINE bool is_peak(global const Head *head, Tensors in, Row row, int class_id) {
    const float own = field(FIELDS(scores, row), class_id);
    const int x = row.cell % head->width, y = row.cell / head->width;
    for (int down = MAX(y - 1, 0); down <= MIN(y + 1, head->height - 1); down++)
        for (int across = MAX(x - 1, 0); across <= MIN(x + 1, head->width - 1); across++) {
            row.cell = down * head->width + across;
            if (field(FIELDS(scores, row), class_id) > own) return false;
        }
    return true;
}

// Returns a probability to a power. Quantised ones may be just below 0.
static float weighted(float probability, float power) { return pow(probability < 0.0f ? 0.0f : probability, power); }

// Adds each class of one row that passes, or only the best. If `only` is not -1, it is known to be the best class.
static void examine(global const Head *head, Tensors in, Row row, int only, CandidateWriter *candidates) {
    const ScoreRule rule = head->scoring;
    const bool is_softmax = rule.activation == ACTIVATION_SOFTMAX;
    const bool has_powers = rule.objectness_power != 1.0f || rule.class_power != 1.0f;
    if (in.filled_rows && !(row.cell < field(FIELDS(filled_rows, row), 0))) return;
    float objectness = 1.0f;
    if (in.objectness) {
        objectness = objectness_of(head, in, row);
        if (objectness <= head->gate.objectness_bound) return;
        if (has_powers) objectness = weighted(objectness, rule.objectness_power);
    }
    const Fields scores = FIELDS(scores, row);
    const float class_bound = head->gate.class_bound;
    const float3 sums = is_softmax ? softmax_sums(&scores, 0, rule.classes) : 0.0f;
    const float top = sums.x + sums.y * 0.0f, sum = sums.y;  // both NaN if any field is

    Candidate found, best;
    float best_score = rule.threshold;
    int best_class = -1;
    bool is_decoded = false, is_damaged = objectness != objectness;
    for (int c = MAX(only, 0); c < (only < 0 ? rule.classes : only + 1); c++) {
        const float v = field(scores, c) - top;
        if (v <= class_bound || c == rule.background) continue;
        const float alone = rule.activation == ACTIVATION_SIGMOID ? sigmoid(v) : v;
        const float probability = is_softmax ? exp(v) / sum : alone;
        const float score = objectness * (has_powers ? weighted(probability, rule.class_power) : probability);
        if (score <= rule.threshold || (rule.peaks && !is_peak(head, in, row, c))) continue;
        if (!is_decoded || head->coding.per_class) found = decode_row(head, in, row, c);
        is_decoded = true;
        if (!is_finite(found) || !(score < INFINITY)) {
            is_damaged = true;
        } else if (rule.multi_label) {
            add_class(head, in, candidates, found, c, score);
        } else if (score > best_score) {
            best = found;
            best_score = score;
            best_class = c;
        }
    }
    if (best_class >= 0) add_class(head, in, candidates, best, best_class, best_score);
    if (is_damaged) atomic_inc(&candidates->tally->dropped);
}

// Returns true if any of `count` neighbouring values is above `bound`, or NaN.
INLINE bool any_above(global const input_t *p, int count, float bound) {
    intv above = 0;
    if (count >= LANES) {
        for (int i = 0; i < count; i += LANES) above |= !(load_lanes(p + min(i, count - LANES)) <= bound);
        return any_lane(above);
    }
    for (int i = 0; i < count; i++)
        if (!(load(p, i) <= bound)) return true;
    return false;
}

// The same for a row's first `count` fields, however they lie.
INLINE bool any_field_above(global const input_t *gate, Fields fields, int count, float bound) {
    if (fields.block == 1 && fields.step == 1) return any_above(gate + place_of(fields, 0), count, bound);
    bool above = false;
    for (int f = 0, neighbours = 1; f < count; f += neighbours) {
        if (fields.block > 1) neighbours = MIN(fields.block - (fields.channel + f) % fields.block, count - f);
        above |= any_above(gate + place_of(fields, f), neighbours, bound);
    }
    return above;
}

#if LANES == 16 && INPUT_INTEGER
#define JOIN(type, n) type##n
#define VECTOR_OF(type) JOIN(type, 16)
// Returns the largest of `top` and eight planes, at LANES cells. A plane past the `last` repeats it.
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

// Returns, for LANES cells, the first of the planes that holds `top`, or -1.
INLINE intv planes_with(floatv top, global const input_t *p, int planes, int step) {
    intv first = -1;
#pragma unroll 8
    for (int plane = planes - 1; plane >= 0; plane--) first = load_lanes(p + plane * step) == top ? plane : first;
    return first;
}

// The bound of a row whose rival has this value, with room for rounding; or NaN, if that is not finite.
#define RAISED(bound, rival) (bound + (rival - MAX(rival, -rival) * 1e-6f) + rival * 0.0f)

// Returns the first row from `at` on whose one gate field may be above its bound, or else the `last`.
INLINE int first_above(global const input_t *p, int step, int to_rival, float bound, int at, int last) {
#if LANES > 1
    // Rows of just a class and its rival, as face detectors have.
    for (; step == 2 && to_rival * to_rival == 1 && at + LANES <= last; at += LANES) {
        global const input_t *pairs = p + 2 * at + MIN(to_rival, 0);
        const floatv a = load_lanes(pairs), b = load_lanes(pairs + LANES);
        const floatv evens = (floatv)(a.even, b.even), odds = (floatv)(a.odd, b.odd);
        const floatv own = to_rival < 0 ? odds : evens, rivals = to_rival < 0 ? evens : odds;
        if (any_lane(!(own <= RAISED(bound, rivals)))) break;
    }
#endif
    for (; !to_rival && at < last && load(p, at * step) <= bound; at++) {}
    return at;
}

// A work-item takes a stretch of the cells of one prior in one image. `gate` is the gate's tensor, in its own type.
kernel void find_candidates(global const Head *head, global const input_t *gate, global const uchar *box_first,
                            global const uchar *box_second, global const uchar *scores,
                            global const uchar *objectness, global const uchar *class_ids,
                            global const uchar *extras, global const uchar *rois, global const uchar *filled_rows,
                            global const float *priors, global const float *only, global Candidate *candidates,
                            global Tally *tallies, int capacity) {
    const Stretch mine = my_stretch(head->batch * head->priors_per_cell, head->height * head->width);
    const int begin = mine.begin, cells = mine.end - begin, fields = head->gate.fields;
    const int cell_step = head->gate.view.cell_step, field_step = head->gate.view.field_step;
    const int first_class = head->gate.argmax_first_class;
    const float bound = head->gate.reject_bound;
    Row row = {mine.block / head->priors_per_cell, mine.block % head->priors_per_cell, begin};
    if (cells <= 0) return;
    const Fields first = fields_at(0, &head->gate.view, row);

    const Tensors in = {box_first, box_second, scores, objectness, class_ids, extras, rois, filled_rows, priors, only};
    CandidateWriter own;
    open_writer(&own, candidates, tallies, capacity, row.image);

    // Where each field is a plane, eight at a time is as many streams as a CPU fetches ahead.
    global const input_t *planes = gate + place_of(first, 0);
    const int runs = cell_step == 1 && (field_step > 1 || fields == 1) ? cells / LANES : 0;
    floatv tops[RUNS];
    for (int f = 0; f < fields; f += 8)
        for (int run = 0; run < runs; run++) {
            const floatv top = f ? tops[run] : -INFINITY;
            tops[run] = top_of_eight(planes + f * field_step + run * LANES, field_step, fields - 1 - f, top);
        }
    const int to_rival = head->gate.rival ? place_of(first, head->gate.rival) - place_of(first, 0) : 0;
    for (int run = 0; run < runs; run++) {
        const floatv rivals = to_rival ? load_lanes(planes + run * LANES + to_rival) : 0.0f;
        const intv above = !(tops[run] <= RAISED(bound, rivals));
        if (!any_lane(above)) continue;
        int is_above[LANES], best[LANES];
        write_lanes(above, is_above);
        write_lanes(first_class < 0 ? -1 : planes_with(tops[run], planes + run * LANES, fields, field_step), best);
        for (int lane = 0; lane < LANES; lane++) {
            row.cell = begin + run * LANES + lane;
            if (is_above[lane]) examine(head, in, row, best[lane] < 0 ? -1 : first_class + best[lane], &own);
        }
    }

    for (int i = runs * LANES; i < cells; i++) {
        if (LANES > 1 && fields == 1) i = first_above(planes, cell_step, to_rival, bound, i, cells - 1);
        const float rival = to_rival ? load(planes, i * cell_step + to_rival) : 0.0f;
        row.cell = begin + i;
        if (any_field_above(gate + i * cell_step, first, fields, RAISED(bound, rival)))
            examine(head, in, row, -1, &own);
    }
    flush_writer(&own);
}
