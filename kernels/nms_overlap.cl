// How close two boxes are, under each rule of NMS. With OVER_SMALLER, the measure is IoS in place of IoU.

#include "nms_candidates.cl"

// As selection.Method. Macros, because they choose what is compiled.
#define HARD 0
#define DIOU 1
#define FAST 2
#define LINEAR 3
#define GAUSSIAN 4
#define NONE 5

enum { KEPT, OPEN, DEAD };  // what is known of a box

typedef struct {  // as selection.Suppression
    int method, inclusive, oriented, class_aware, max_detections, pre_nms_top_k;
    float iou_threshold, score_threshold, pixel_offset, beta, sigma;
} Rule;

// Returns the rule, with the parts that the program is built for as constants.
INLINE Rule fixed_rule(global const Rule *given) {
    Rule rule = *given;
    rule.method = METHOD;
    rule.oriented = ORIENTED;
    return rule;
}

// Upright: the corners. Oriented: a Gaussian's mean and variances, with its covariance as `covariance`.
typedef struct {
    float4 box;
    float covariance;
} Shape;

INLINE Shape shape_of(global const Candidate *candidate, Rule rule) {
    Shape shape = {candidate->box, 0.0f};
    if (!rule.oriented) return shape;
    const float2 along = shape.box.hi * shape.box.hi / 12.0f;
    const float c = cos(candidate->angle), s = sin(candidate->angle);
    shape.box.hi = along * (c * c) + along.yx * (s * s);
    shape.covariance = (along.x - along.y) * c * s;
    return shape;
}

// Macros, so that they serve both a float and a floatv.
#define SIDE(low, high, offset) MAX((high) - (low) + (offset), 0.0f)
#define AREA(x1, y1, x2, y2, offset) (SIDE(x1, x2, offset) * SIDE(y1, y2, offset))
#define SHARED_AREA(box, x1, y1, x2, y2, offset) \
    AREA(MAX(x1, box.s0), MAX(y1, box.s1), MIN(x2, box.s2), MIN(y2, box.s3), offset)

INLINE bool has_area(float4 box, float offset) { return AREA(box.s0, box.s1, box.s2, box.s3, offset) > 0.0f; }

#if OVER_SMALLER
#define DIVISOR(area, other_area, shared) MIN(area, other_area)
#else
#define DIVISOR(area, other_area, shared) ((area) + (other_area) - (shared))
#endif

INLINE float upright_overlap(float4 a, float4 b, float offset) {
    const float shared = SHARED_AREA(a, b.s0, b.s1, b.s2, b.s3, offset);
    const float a_area = AREA(a.s0, a.s1, a.s2, a.s3, offset), b_area = AREA(b.s0, b.s1, b.s2, b.s3, offset);
    return shared > 0.0f ? shared / DIVISOR(a_area, b_area, shared) : 0.0f;
}

// Returns one less the Hellinger distance, or 0 if a box has no area.
static float prob_iou(Shape a, Shape b) {
    const float2 d = a.box.lo - b.box.lo, spread = a.box.hi + b.box.hi;
    const float covariance = a.covariance + b.covariance, joint = spread.x * spread.y - covariance * covariance;
    const float own = sqrt(a.box.s2 * a.box.s3 - a.covariance * a.covariance) *
                      sqrt(b.box.s2 * b.box.s3 - b.covariance * b.covariance);
    if (!(own > 0.0f && joint > 0.0f)) return 0.0f;
    const float apart = (spread.x * d.y * d.y + spread.y * d.x * d.x - 2.0f * covariance * d.x * d.y) / (4.0f * joint);
    const float likeness = exp(-apart) * sqrt(4.0f * own / joint);
    return 1.0f - sqrt(MAX(1.0f - likeness, 0.0f));
}

INLINE float overlap(Shape a, Shape b, Rule rule) {
    return rule.oriented ? prob_iou(a, b) : upright_overlap(a.box, b.box, rule.pixel_offset);
}

#define TOO_CLOSE(closeness, rule) \
    ((rule).inclusive ? (closeness) >= (rule).iou_threshold : (closeness) > (rule).iou_threshold)

INLINE bool too_close(float closeness, Rule rule) { return TOO_CLOSE(closeness, rule); }

// DIoU, from two boxes and their IoU.
INLINE float less_distance(float shared, float4 a, float4 b, Rule rule) {
    const float2 apart = ((a.lo + a.hi) - (b.lo + b.hi)) * 0.5f, around = max(a.hi, b.hi) - min(a.lo, b.lo);
    const float distance = apart.x * apart.x + apart.y * apart.y;
    const float diagonal = around.x * around.x + around.y * around.y;
    return diagonal > 0.0f ? shared - pow(distance / diagonal, rule.beta) : shared;
}

INLINE float4 grown(float4 box, float2 margin) {
    return (float4)(MIN(box.lo, box.hi) - margin, MAX(box.lo, box.hi) + margin);
}

// An upright box that touches that of any shape which matters to this one.
//
// A ProbIoU of t needs a Bhattacharyya distance below b = -ln(1 - (1 - t)^2), and so means that are within 2 sqrt(b)
// times the sum of the two deviations, along either axis. Past a distance of 18, ProbIoU rounds to 0.
INLINE float4 reach_of(Shape shape, Rule rule) {
    if (METHOD != GAUSSIAN && too_close(0.0f, rule)) return (float4)(-INFINITY, -INFINITY, INFINITY, INFINITY);
    if (!ORIENTED) return grown(shape.box, (float2)(rule.pixel_offset));
    const float t = METHOD == GAUSSIAN ? 0.0f : 0.99f * rule.iou_threshold, distance = -log(t * (2.0f - t));
    const float2 centre = shape.box.lo, reach = sqrt(4.2f * MIN(distance, 18.0f) * shape.box.hi);
    return grown(centre.xyxy, MAX(reach, 0.0f) + MAX(centre, -centre) * 1e-6f);
}

INLINE bool clash(Shape one, Shape other, Rule rule) {
    const bool is_apart = MAX(one.box.s0, other.box.s0) > MIN(one.box.s2, other.box.s2) + rule.pixel_offset;
    if (!rule.oriented && is_apart && rule.iou_threshold > 0.0f) return false;
    const float shared = overlap(one, other, rule);
    if (!too_close(shared, rule)) return false;
    return rule.method != DIOU || too_close(less_distance(shared, one.box, other.box, rule), rule);
}
