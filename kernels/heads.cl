// A detector head in memory, and the rules that turn one of its rows into a box.

#include "pile.cl"

enum { FLOAT, HALF, INT8, UINT8, INT16, UINT16 };                                // as candidates._TYPES
enum { CENTRE, CORNERS, ANCHOR, ANCHOR_SQUARED, DISTANCES, PRIOR, PRIOR_YX };  // as search.Coding
enum { LOGITS, REGION, ACTIVATED };                                              // as search.Values

typedef struct {  // search.View, with how its tensor is stored
    int type, start, image_step, anchor_step, cell_step, field_step;
    float scale, zero_point;
} View;

typedef struct {  // search.Head, with what it shares with the other heads
    View boxes, scores, objectness, class_ids, extras, gate;
    int height, width, num_anchors, num_classes, first_row, coding, bins, box_values, logits, softmax;
    int batch, multi_label, background, gate_fields, gate_picks, count, point_size, oriented, squashed;
    float unit_x, unit_y, scale_xy, point_x, point_y, score_threshold, hopeless, gate_hopeless;
} Head;

typedef struct {
    int image, anchor, cell;
} Place;

typedef struct {  // one row's fields in one tensor
    global const uchar *tensor;
    int type, first, step;
    float scale, zero_point;
} Fields;

INLINE int first_field(global const View *view, Place at) {
    return view->start + at.image * view->image_step + at.anchor * view->anchor_step + at.cell * view->cell_step;
}

INLINE Fields fields_at(global const uchar *tensor, global const View *view, Place at) {
    const Fields row = {tensor, view->type, first_field(view, at), view->field_step, view->scale, view->zero_point};
    return row;
}

// A head's tensors may differ in type, and few of their values are read, so the type is chosen here.
INLINE float field(Fields row, int number) {
    const int i = row.first + number * row.step;
    if (row.type == FLOAT) return ((global const float *)row.tensor)[i];
    if (row.type == HALF) return vload_half(i, (global const half *)row.tensor);
    const float stored = row.type == INT8    ? ((global const char *)row.tensor)[i]
                         : row.type == UINT8 ? row.tensor[i]
                         : row.type == INT16 ? ((global const short *)row.tensor)[i]
                                             : ((global const ushort *)row.tensor)[i];
    return (stored - row.zero_point) * row.scale;
}

INLINE float sigmoid(float v) { return 1.0f / (1.0f + exp(-v)); }
INLINE float2 sigmoid2(float2 v) { return (float2)(sigmoid(v.x), sigmoid(v.y)); }

INLINE float2 corner_of(global const Head *head, Place at) {
    return (float2)(at.cell % head->width, at.cell / head->width);
}

// The mean bin of one side's distribution.
INLINE float mean_bin(Fields row, int side, int bins) {
    float top = -INFINITY, sum = 0.0f, moment = 0.0f;
    for (int i = 0; i < bins; i++) top = MAX(field(row, side * bins + i), top);
    for (int i = 0; i < bins; i++) {
        const float weight = exp(field(row, side * bins + i) - top);
        sum += weight;
        moment += weight * i;
    }
    return moment / sum;
}

INLINE float decode_angle(global const Head *head, Fields row) {
    const float t = field(row, 0);
    return head->coding == DISTANCES && head->squashed ? (sigmoid(t) - 0.25f) * M_PI_F : t;
}

// A row's box in input pixels: its corners, or its centre and size if the head is oriented.
// anchors: [num_anchors] sizes. priors: [2, cells, 4], boxes and then variances.
INLINE float4 decode_box(global const Head *head, Place at, Fields row, float angle,
                         global const float *anchors, global const float *priors) {
    const float2 unit = (float2)(head->unit_x, head->unit_y);
    const float2 corner = head->coding > CORNERS ? corner_of(head, at) : 0.0f;
    float fields[4];
    for (int i = 0; i < 4; i++) fields[i] = head->bins > 1 ? mean_bin(row, i, head->bins) : field(row, i);
    const float4 t = vload4(0, fields);

    switch (head->coding) {
    case CENTRE:
        return head->oriented ? t * unit.xyxy : corners_of(t.lo * unit, t.hi * unit);
    case CORNERS:
        return t * unit.xyxy;
    case DISTANCES: {
        if (!head->oriented) return (float4)(corner + 0.5f - t.lo, corner + 0.5f + t.hi) * unit.xyxy;
        const float2 shift = (t.hi - t.lo) * 0.5f;
        const float2 turned = shift * cos(angle) + (float2)(-shift.y, shift.x) * sin(angle);
        return (float4)(corner + 0.5f + turned, t.lo + t.hi) * unit.xyxy;
    }
    case PRIOR:
    case PRIOR_YX: {
        const float4 change = (head->coding == PRIOR ? t : t.yxwz) * vload4(head->width + at.cell, priors);
        return change_prior(vload4(at.cell, priors), change) * unit.xyxy;
    }
    default: {
        const float2 offset = head->box_values == LOGITS ? sigmoid2(t.lo) : t.lo;
        float2 size = t.hi;
        if (head->coding == ANCHOR_SQUARED) {
            size = 2.0f * (head->box_values == ACTIVATED ? size : sigmoid2(size));
            size *= size;
        } else {
            size = head->box_values == ACTIVATED ? size / (1.0f - size) : exp(size);
        }
        const float2 centre = corner + (offset - 0.5f) * head->scale_xy + 0.5f;
        return corners_of(centre * unit, size * vload2(at.anchor, anchors));
    }
    }
}
