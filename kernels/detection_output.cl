// Piles up the candidates of SSD's DetectionOutput. A work-item takes one class of one prior.
// conf: [batch, num_priors, num_classes]. loc: 4 codes for each prior, or for each score.
// priors, variances: [num_priors, 4].

#include "pile.cl"

kernel void detection_output(global const input_t *loc, global const input_t *conf, global const float *priors,
                             global const float *variances, global Candidate *pile, global Tally *tallies,
                             int capacity, int batch, int num_priors, int num_classes, int background,
                             int share_location, int corner_codes, int variance_encoded, int clip,
                             float score_threshold) {
    const int at = get_global_id(0), scores = num_priors * num_classes;
    if (at >= batch * scores || at % num_classes == background || load(conf, at) <= score_threshold) return;
    const int prior = at % scores / num_classes;
    float4 change = load4(loc + (share_location ? at / num_classes : at) * 4);
    if (!variance_encoded) change *= vload4(prior, variances);
    const float4 box = corner_codes ? vload4(prior, priors) + change : change_prior(vload4(prior, priors), change);
    const Candidate found = {clip ? clip_box(box, 1.0f, 1.0f) : box, 0.0f, load(conf, at), at % num_classes,
                             at % scores};
    add_if_sound(pile_of(pile, tallies, capacity, at / scores), found);
}
