// The keypoints or mask coefficients of the boxes that NMS kept. Most models have none, and never build this file.

#include "decode_heads.cl"

// Reads the keypoints or mask coefficients of the survivors that came from this head.
// A group takes one image, and a work-item one field at a time. gathered: [survivors, fields].
kernel void gather_extras(global const Head *head, global const uchar *box_first, global const uchar *box_second,
                          global const uchar *objectness, global const uchar *extras, global const uchar *rois,
                          global const float *priors, global Tally *tallies, global float *restrict gathered) {
    global const Candidate *survivors = survivors_of(tallies, head->batch);
    const Tensors in = {box_first, box_second, 0, objectness, 0, extras, rois, 0, priors, 0};
    const int image = get_group_id(0), first = tallies[image].start;
    const int fields = head->extras.fields, each = head->priors_per_cell;
    FOR_EACH_2D(kept, tallies[image].kept, field_number, fields) {
        const int number = (int)(survivors[first + kept].index / head->scoring.classes) - head->first_row;
        if (number < 0 || number >= head->height * head->width * each) continue;
        const Row row = {image, number % each, number / each};
        gathered[(first + kept) * fields + field_number] = decode_extra(head, in, row, field_number);
    }
}
