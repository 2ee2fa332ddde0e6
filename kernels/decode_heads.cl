// A detector head in memory, and the one coder that turns any of its rows into a box.
// The structs mirror `devices/decode_plan.py`, which explains their members.

#include "enums.cl"
#include "common_lanes.cl"
#include "nms_candidates.cl"

typedef struct {  // with how its tensor is stored
    int storage, image_step, cell_step, field_step, prior_step, prior_channels, channel, block, start;
    float scale, zero_point;
} View;

typedef struct {
    View box_first, box_second, scores, objectness, class_ids, extras, rois, filled_rows;
} Views;

typedef struct {
    int function, unit;
    float gain, bias, limit;
} Term;

typedef struct {
    Term size;
    int form, y_first, bins, per_class;
    float input_width, input_height, roi_extra_x, roi_extra_y;
} Coding;

typedef struct {
    Term term;
    int kind, fields, point_size, visibility, times_objectness, by_axis, are_absolute;
} Extras;

typedef struct {
    int classes, activation, multi_label, background, peaks;
    float threshold, objectness_power, class_power;
} ScoreRule;

typedef struct {
    int clip;
    float left, top, right, bottom, min_size, scale_x, scale_y;
} Bounds;

// The fields that are scanned in bulk to reject most rows; see `opencl/candidates.py`.
typedef struct {
    View view;
    int fields, argmax_first_class, rival;
    float reject_bound, objectness_bound, class_bound;
} Gate;

typedef struct {  // a Head, with the parts of the DecodePlan that all heads share
    Views views;
    Term centre;
    Coding coding;
    Extras extras;
    ScoreRule scoring;
    Bounds bounds;
    Gate gate;
    int batch, height, width, priors_per_cell, source, first_row, only_count;
    float step_x, step_y;
} Head;

typedef struct {  // the tensor behind each of the Views, or null
    global const uchar *box_first, *box_second, *scores, *objectness, *class_ids, *extras, *rois, *filled_rows;
    global const float *priors;  // rows of PRIOR
    global const float *only;    // class ids
} Tensors;

typedef struct {
    int image, prior, cell;
} Row;

typedef struct {  // one row's fields in one tensor
    global const uchar *tensor;
    int storage, start, channel, block, step;
    float scale, zero_point;
} Fields;

INLINE Fields fields_at(global const uchar *tensor, global const View *view, Row row) {
    const int start =
        view->start + row.image * view->image_step + row.prior * view->prior_step + row.cell * view->cell_step;
    const int channel = view->channel + row.prior * view->prior_channels;
    const Fields fields = {tensor, view->storage, start, channel, view->block, view->field_step, view->scale,
                           view->zero_point};
    return fields;
}

#define FIELDS(name, row) fields_at(in.name, &head->views.name, row)

INLINE int place_of(Fields fields, int number) {
    const int channel = fields.channel + number;
    if (fields.block == 1) return fields.start + channel * fields.step;
    return fields.start + channel / fields.block * fields.step + channel % fields.block;
}

// Returns one field, dequantised. A head's tensors may differ in type, so the type is chosen here.
INLINE float field(Fields fields, int number) {
    const int i = place_of(fields, number), storage = fields.storage;
    if (storage == STORAGE_FLOAT32) return ((global const float *)fields.tensor)[i];
    if (storage == STORAGE_FLOAT16) return vload_half(i, (global const half *)fields.tensor);
    const float stored = storage == STORAGE_INT8     ? ((global const char *)fields.tensor)[i]
                         : storage == STORAGE_UINT8  ? fields.tensor[i]
                         : storage == STORAGE_INT16  ? ((global const short *)fields.tensor)[i]
                         : storage == STORAGE_UINT16 ? ((global const ushort *)fields.tensor)[i]
                                                     : ((global const int *)fields.tensor)[i];
    return (stored - fields.zero_point) * fields.scale;
}

INLINE float sigmoid(float v) { return 1.0f / (1.0f + exp(-v)); }

static float apply_curve(int function, float t) {
    switch (function) {
    case FUNCTION_SIGMOID: return sigmoid(t);
    case FUNCTION_TANH: return tanh(t);
    case FUNCTION_EXP: return exp(t);
    case FUNCTION_SQUARED_SIGMOID: t = sigmoid(t);  // and then as the next
    case FUNCTION_SQUARED: return 4.0f * t * t;
    case FUNCTION_ODDS: return t / (1.0f - t);
    default: return NAN;  // which drops the row, and counts it
    }
}

INLINE float apply(int function, float t) { return function == FUNCTION_IDENTITY ? t : apply_curve(function, t); }
INLINE float2 apply2(int function, float2 t) { return (float2)(apply(function, t.x), apply(function, t.y)); }

typedef struct {
    float2 point, stride, size;
    float4 variances;
} Prior;

INLINE Prior prior_of(global const Head *head, Tensors in, Row row) {
    global const float *listed = in.priors + 10 * (head->source == PRIOR_SOURCE_TABLE ? row.cell : row.prior);
    Prior prior = {vload2(0, listed), vload2(1, listed), vload2(2, listed), vload4(0, listed + 6)};
    if (head->step_x != 0.0f)
        prior.point += (float2)(row.cell % head->width * head->step_x, row.cell / head->width * head->step_y);
    if (head->source == PRIOR_SOURCE_ROIS) {
        const Fields roi = FIELDS(rois, row);
        const float2 corner = (float2)(field(roi, 0), field(roi, 1));
        const float2 extra = (float2)(head->coding.roi_extra_x, head->coding.roi_extra_y);
        prior.size = (float2)(field(roi, 2), field(roi, 3)) - corner + extra;
        prior.point = corner + prior.size * 0.5f;
    }
    return prior;
}

INLINE float2 length_of(global const Head *head, int unit, Prior prior) {
    switch (unit) {
    case UNIT_PIXEL: return 1.0f;
    case UNIT_INPUT: return (float2)(head->coding.input_width, head->coding.input_height);
    case UNIT_STRIDE: return prior.stride;
    case UNIT_PRIOR:
    case UNIT_BOX: return prior.size;  // for which the caller passes the box as the prior
    default: return NAN;
    }
}

INLINE float2 point_of(global const Head *head, Term term, Prior prior, float2 t) {
    const float2 offset = apply2(term.function, t) * (term.gain * prior.variances.lo) + term.bias;
    return prior.point + offset * length_of(head, term.unit, prior);
}

INLINE float2 size_of(global const Head *head, Term term, Prior prior, float2 t) {
    t *= term.gain * prior.variances.hi;
    return apply2(term.function, t > term.limit ? term.limit : t) * length_of(head, term.unit, prior);
}

// Returns LANES fields from number `first`. Lanes from `stop` on are -infinity.
INLINE floatv field_lanes(Fields fields, int first, int stop) {
    float lanes[LANES];
    if (fields.storage == STORAGE_FLOAT32 && fields.block == 1) {
        global const float *p = (global const float *)fields.tensor + place_of(fields, first);
        if (fields.step == 1 && first + LANES <= stop) return read_lanes(p);
#pragma unroll
        for (int i = 0; i < LANES; i++) lanes[i] = p[MIN(i, stop - first - 1) * fields.step];
        return LANE_NUMBERS < stop - first ? read_lanes(lanes) : -INFINITY;
    }
    for (int i = 0; i < LANES; i++) lanes[i] = first + i < stop ? field(fields, first + i) : -INFINITY;
    return read_lanes(lanes);
}

// For a softmax over `count` fields from number `first`: in x the largest field, in y the sum of e^(field - largest),
// and in z the sum of that times the field's place. The sums are NaN if any field is.
LARGE float3 softmax_sums(const Fields *given, int first, int count) {
    const Fields fields = *given;  // a struct that is passed by value stalls a CPU
    const floatv opening = field_lanes(fields, first, first + count);
    floatv tops = opening, sums = 0.0f, moments = 0.0f;
    for (int i = LANES; i < count; i += LANES) {
        const floatv v = field_lanes(fields, first + i, first + count);
        tops = MAX(v, tops);
    }
    const float top = most_float(tops);
    for (int i = 0; i < count; i += LANES) {
        const floatv weights = exp_lanes((i ? field_lanes(fields, first + i, first + count) : opening) - top);
        sums += weights;
        moments += weights * to_floatv(LANE_NUMBERS + i);
    }
    return (float3)(top, sum_of_lanes(sums), sum_of_lanes(moments));
}

// Returns the mean bin under a softmax over `bins` fields.
INLINE float mean_bin(Fields fields, int first, int bins) {
    const float3 sums = softmax_sums(&fields, first, bins);
    return sums.z / sums.y;
}

// Returns two of a box's four numbers, as x and y.
LARGE float2 box_half(global const Head *head, global const uchar *tensor, global const View *view, Row row,
                      int class_id) {
    const Fields fields = fields_at(tensor, view, row);
    const int bins = head->coding.bins, first = head->coding.per_class ? class_id * 4 * bins : 0;
    const float2 t = bins > 1 ? (float2)(mean_bin(fields, first, bins), mean_bin(fields, first + bins, bins))
                              : (float2)(field(fields, first), field(fields, first + 1));
    return head->coding.y_first ? t.yx : t;
}

INLINE float decode_angle(global const Head *head, Tensors in, Row row) {
    const Term term = head->extras.term;
    return apply(term.function, field(FIELDS(extras, row), 0)) * term.gain + term.bias;
}

// Returns a row's box in input pixels: its corners, or its centre and size if it has an angle.
LARGE float4 decode_box(global const Head *head, Tensors in, Row row, int class_id, float angle) {
    const Prior prior = prior_of(head, in, row);
    const float2 first = box_half(head, in.box_first, &head->views.box_first, row, class_id);
    const float2 second = box_half(head, in.box_second, &head->views.box_second, row, class_id);
    const bool is_oriented = head->extras.kind == EXTRA_ANGLE;

    switch (head->coding.form) {
    case BOX_FORM_CXCYWH: {
        const float2 centre = point_of(head, head->centre, prior, first);
        const float2 size = size_of(head, head->coding.size, prior, second);
        return is_oriented ? (float4)(centre, size) : corners_of(centre, size);
    }
    case BOX_FORM_XYXY:
        return (float4)(point_of(head, head->centre, prior, first), point_of(head, head->centre, prior, second));
    case BOX_FORM_SIDES: {
        const float2 before = size_of(head, head->coding.size, prior, first);
        const float2 after = size_of(head, head->coding.size, prior, second);
        if (!is_oriented) return (float4)(prior.point - before, prior.point + after);
        const float2 shift = (after - before) * 0.5f;  // along the box's own sides, so it turns with the box
        return (float4)(prior.point + shift * cos(angle) + (float2)(-shift.y, shift.x) * sin(angle), before + after);
    }
    default: return NAN;
    }
}

// Returns a box clipped as the Bounds say. Unlike clamp, this keeps NaN.
INLINE float4 clipped(global const Bounds *bounds, float4 box) {
    const float4 least = (float4)(bounds->left, bounds->top, bounds->left, bounds->top);
    const float4 most = (float4)(bounds->right, bounds->bottom, bounds->right, bounds->bottom);
    if (bounds->clip == CLIP_SHIFT) box += (box.lo < least.lo ? least.lo - box.lo : 0.0f).xyxy;
    return bounds->clip == CLIP_NONE ? box : box < least ? least : box > most ? most : box;
}

INLINE float objectness_of(global const Head *head, Tensors in, Row row) {
    const float stored = field(FIELDS(objectness, row), 0);
    return head->scoring.activation == ACTIVATION_NONE ? stored : sigmoid(stored);
}

// Returns field `number` of a row's keypoints or mask coefficients.
INLINE float decode_extra(global const Head *head, Tensors in, Row row, int number) {
    const Fields fields = FIELDS(extras, row);
    if (head->extras.kind == EXTRA_COEFFICIENTS)
        return field(fields, number) * (head->extras.times_objectness ? objectness_of(head, in, row) : 1.0f);

    const int size = head->extras.point_size, axis = number % size;
    const int stored_axis = head->coding.y_first && axis < 2 ? 1 - axis : axis;
    const float t = field(fields, head->extras.by_axis ? stored_axis * (head->extras.fields / size) + number / size
                                                       : number - axis + stored_axis);
    if (axis == 2) return apply(head->extras.visibility, t);
    if (head->extras.are_absolute) return t;
    Prior prior = prior_of(head, in, row);
    prior.variances = 1.0f;
    if (head->extras.term.unit == UNIT_BOX) {
        const float4 box = decode_box(head, in, row, 0, 0.0f);
        prior.point = clipped(&head->bounds, box).lo;
        prior.size = box.hi - box.lo;
    }
    const float2 point = point_of(head, head->extras.term, prior, t);
    return axis ? point.y : point.x;
}
