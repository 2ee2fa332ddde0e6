// SSD priors. A work-item writes one prior: one shape, centred on one cell.
// shapes: [num_shapes] widths and heights in pixels. boxes, variances: [height, width, num_shapes, 4].
kernel void priorbox(global const float2 *shapes, global const float4 *variance, global float *boxes,
                     global float *variances, int height, int width, int num_shapes, float step_y,
                     float step_x, float offset, float input_height, float input_width, int clip,
                     int normalize) {
    const int prior = get_global_id(0), cell = prior / num_shapes;
    if (cell >= height * width) return;
    const float2 centre = ((float2)(cell % width, cell / width) + offset) * (float2)(step_x, step_y);
    const float2 reach = shapes[prior % num_shapes] * 0.5f;
    const float4 input = (float4)(input_width, input_height, input_width, input_height);
    float4 box = (float4)(centre - reach, centre + reach);
    if (clip) box = clamp(box, (float4)0.0f, input);
    vstore4(normalize ? box / input : box, prior, boxes);
    vstore4(*variance, prior, variances);
}
