// Detectron's anchor grid. A group takes one row of cells, and a work-item one anchor on one cell at a time.
// anchors: [num_anchors, 4]. boxes: [height, width, num_anchors, 4].
kernel void priorgrid(global const input_t *anchors, global float *boxes, int width, int num_anchors, float stride_y,
                      float stride_x, float offset) {
    const int row = get_group_id(0);
    FOR_EACH_2D(column, width, anchor, num_anchors) {
        const float2 shift = ((float2)(column, row) + offset) * (float2)(stride_x, stride_y);
        vstore4(load4(anchors + anchor * 4) + shift.xyxy, (row * width + column) * num_anchors + anchor, boxes);
    }
}
