// Collects the candidates of SSD's DetectionOutput. A work-item takes a stretch of one image's scores.
// conf: [batch, num_priors, num_classes]. loc: 4 codes for each prior, or for each score.
// priors, variances: [num_priors, 4].

#include "nms_candidates.cl"

kernel void detection_output(global const input_t *loc, global const input_t *conf, global const float *priors,
                             global const float *variances, global Candidate *candidates, global Tally *tallies,
                             int capacity, int batch, int num_priors, int num_classes, int background,
                             int share_location, int corner_codes, int variance_encoded, int clip,
                             float score_threshold) {
    const Stretch own = my_stretch(batch, num_priors * num_classes);
    CandidateWriter part;
    open_writer(&part, candidates, tallies, capacity, own.block);
    for (int i = own.begin; i < own.end; i++) {
        const int at = own.block * num_priors * num_classes + i;
        if (load(conf, at) <= score_threshold || i % num_classes == background) continue;
        const float4 prior = vload4(i / num_classes, priors);
        float4 change = load4(loc + (share_location ? at / num_classes : at) * 4);
        if (!variance_encoded) change *= vload4(i / num_classes, variances);
        const float4 box = corner_codes ? prior + change : change_prior(prior, change);
        const Candidate found = {clip ? clip_box(box, 1.0f, 1.0f) : box, 0.0f, load(conf, at), i % num_classes, i};
        add_if_finite(&part, found);
    }
    flush_writer(&part);
}
