// Detectron's anchor grid. A work-item moves one anchor to one cell.
// anchors: [num_anchors, 4]. boxes: [height, width, num_anchors, 4].
kernel void priorgrid(global const input_t *anchors, global float *boxes, int height, int width,
                      int num_anchors, float stride_y, float stride_x, float offset) {
    const int box = get_global_id(0), cell = box / num_anchors;
    if (cell >= height * width) return;
    const float2 shift = ((float2)(cell % width, cell / width) + offset) * (float2)(stride_x, stride_y);
    vstore4(load4(anchors + box % num_anchors * 4) + shift.xyxy, box, boxes);
}
