// Pooling over regions of interest, built for one MODE.
// x: [images, channels, height, width]. rois: [num_rois, 5], rows of (image, x1, y1, x2, y2).
// y: [num_rois, depth, out_height, out_width].
// An image must be in the batch or -1, and |coordinate * scale| <= 2^24. The host sees to that, or else `roi_check`.

#include "roipool_bins.cl"

#define PSROI_AVERAGE 0
#define PSROI_BILINEAR 1
#define ROI_MAX 2
#define ROI_ALIGN 3

#if MODE == ROI_ALIGN
typedef Samples Line;
#define POOL_BIN sample_mean
#elif MODE == ROI_MAX
typedef int2 Line;
#define POOL_BIN bin_max
#else
typedef int2 Line;
#define POOL_BIN bin_mean
#endif

// One group says whether any ROI breaks those rules. invalid: [1].
kernel void roi_check(global const float *rois, global int *invalid, int num_rois, int batch, float scale) {
    local ulong shared[GROUP];
    bool are_valid = true;
    FOR_EACH(roi, 0, num_rois) {
        const float image = rois[roi * 5];
        are_valid &= image >= -1 && image < batch && image == floor(image);
        are_valid &= all(fabs(vload4(0, rois + roi * 5 + 1) * scale) <= 16777216.0f);
    }
    const bool has_invalid = !group_min(are_valid, shared);
    if (ITEM == 0) *invalid = has_invalid;
}

// Returns one row or column of an ROI's bins. Those of padding are empty.
INLINE Line line_of(global const float *roi, int is_row, int bin, int bins, int size, float scale, int rule,
                    int aligned, int sampling_ratio) {
    const float from = roi[1 + is_row], to = roi[3 + is_row];
    const Line empty = {0, 0};
    if (roi[0] < 0) return empty;
#if MODE == ROI_ALIGN
    return samples_of(from * scale, to * scale, bin, bins, size, aligned, sampling_ratio);
#else
    return bin_edges(rule, from, to, scale, bin, bins, size);
#endif
}

INLINE Pack bilinear_bin(Maps maps, global const float *roi, float scale, int2 bin, int2 bins, int2 parts, int depth) {
    return roi[0] < 0 ? 0.0f : sub_box_mean(maps, vload4(0, roi + 1) * scale, bin, bins, parts, depth);
}

// Stores the depths that exist, `step` apart.
INLINE void store_depths(Pack v, global float *out, int step, int count) {
    float depths[PACK];
    write_pack(v, depths);
#pragma unroll
    for (int d = 0; d < PACK; d++)
        if (count == PACK || d < count) out[d * step] = depths[d];
}

#if LANES == 1
// On a GPU, a work-item takes PACK depths of one bin of one ROI. invalid: what `roi_check` found, or null.
kernel void roi_bins(global const input_t *restrict x, global const float *restrict rois, global const int *invalid,
                     global float *restrict y, int num_rois, int depth, int height, int width, int out_height,
                     int out_width, float scale, int rule, int aligned, int sampling_ratio, int bins_y, int bins_x) {
    const uint bins = out_height * out_width, blocks = ceil_div(depth, PACK), at = get_global_id(0);
    const uint bin = at % bins, first = at / bins % blocks * PACK, number = at / bins / blocks;
    if (number >= num_rois || (invalid && *invalid)) return;
    global const float *roi = rois + number * 5;
    const int i = bin / out_width, j = bin % out_width, image = MAX(roi[0], 0.0f), cells = height * width;
    const int tasks = MODE == PSROI_AVERAGE ? bins : 1, task = MODE == PSROI_AVERAGE ? bin : 0;
    x += ((image * bins_y * bins_x * depth + first) * tasks + task) * cells;
    const Maps maps = {x, 0, tasks * cells, MIN(PACK, depth - (int)first), height, width};
#if MODE == PSROI_BILINEAR
    const int2 size = (int2)(out_width, out_height);
    const Pack v = bilinear_bin(maps, roi, scale, (int2)(j, i), size, (int2)(bins_x, bins_y), depth);
#else
    const Line down = line_of(roi, 1, i, out_height, height, scale, rule, aligned, sampling_ratio);
    const Pack v = POOL_BIN(maps, down, line_of(roi, 0, j, out_width, width, scale, rule, aligned, sampling_ratio));
#endif
    store_depths(v, y + (number * depth + first) * bins + bin, bins, maps.count);
}
#else
// On a CPU, a group first lists one image's ROIs, with padding as the first image's,
// and lays out each row and column of their bins.
// order: [num_rois]. parts: [images], each one's span of `order`. lines: [out_height + out_width, num_rois], likewise.
kernel void roi_list(global const float *rois, global int *order, global int2 *parts, global Line *lines, int num_rois,
                     int height, int width, int out_height, int out_width, float scale, int rule, int aligned,
                     int sampling_ratio) {
    local int earlier, own;
    const int image = get_group_id(0);
    if (ITEM == 0) earlier = own = 0;
    sync_group();
    int count = 0;
    FOR_EACH(roi, 0, image ? num_rois : 0) count += MAX(rois[roi * 5], 0.0f) < image;
    atomic_add(&earlier, count);
    sync_group();
    FOR_EACH(roi, 0, num_rois)
        if (MAX(rois[roi * 5], 0.0f) == image) order[earlier + atomic_inc(&own)] = roi;
    sync_group();
    if (ITEM == 0) parts[image] = (int2)(earlier, own);
    FOR_EACH_2D(line, MODE == PSROI_BILINEAR ? 0 : out_height + out_width, i, own) {
        global const float *roi = rois + order[earlier + i] * 5;
        const int is_row = line < out_height, bin = is_row ? line : line - out_height;
        const int bins = is_row ? out_height : out_width, size = is_row ? height : width;
        lines[line * num_rois + earlier + i] =
            line_of(roi, is_row, bin, bins, size, scale, rule, aligned, sampling_ratio);
    }
}

// A group takes PACK depths of one image, for one of `shares` parts of its ROIs: every bin, or in PSROI_AVERAGE,
// where each bin has its own maps, just one. A work-item takes one bin of one ROI at a time.
kernel void roi_pool(global const input_t *x, global const float *rois, global const int *order,
                     global const int2 *parts, global const Line *lines, global float *y, local Pack *tile,
                     int num_rois, int depth, int height, int width, int out_height, int out_width, float scale,
                     int bins_y, int bins_x, int shares) {
    const int bins = out_height * out_width, cells = height * width, blocks = ceil_div(depth, PACK);
    const int tasks = MODE == PSROI_AVERAGE ? bins : 1, task = get_group_id(0) % tasks;
    const int block = get_group_id(0) / tasks / shares, image = block / blocks, first = block % blocks * PACK;
    const int each = ceil_div(parts[image].y, shares), skipped = get_group_id(0) / tasks % shares * each;
    const int begin = parts[image].x + skipped, count = MIN(each, parts[image].y - skipped);
    x += ((image * bins_y * bins_x * depth + first) * tasks + task) * cells;
    Maps maps = {x, tile, tasks * cells, MIN(PACK, depth - first), height, width};
    if (TILED && TILED != STRIPS) fill_tile(tile, maps, 0, count > 0 ? cells : 0, 1);

    const int rows = MODE == PSROI_AVERAGE ? 1 : out_height, columns = MODE == PSROI_AVERAGE ? 1 : out_width;
    FOR_EACH_2D(line, count * rows, column, columns) {
        const int listed = begin + line / rows, roi = order[listed];
        const int i = task / out_width + line % rows, j = task % out_width + column;
#if MODE == PSROI_BILINEAR
        const int2 size = (int2)(out_width, out_height);
        const Pack v = bilinear_bin(maps, rois + roi * 5, scale, (int2)(j, i), size, (int2)(bins_x, bins_y), depth);
#elif TILED == STRIPS
        const Line down = lines[i * num_rois + listed], across = lines[(out_height + j) * num_rois + listed];
        const int left = lines[out_height * num_rois + listed].x, tall = down.y - down.x;
        const int right = lines[(out_height + out_width - 1) * num_rois + listed].y;
        if (j == 0 && tall > 0) fill_tile(tile, maps, down.x * width + left, right - left, tall);
        const Pack v = bin_max(maps, (int2)(0, MIN(tall, 1)), across - left);
#else
        const Pack v = POOL_BIN(maps, lines[i * num_rois + listed], lines[(out_height + j) * num_rois + listed]);
#endif
        store_depths(v, y + (roi * depth + first) * bins + i * out_width + j, bins, maps.count);
    }
}
#endif

// A work-item averages the bins that were left in y for one depth of one ROI. votes: [num_rois, depth].
kernel void roi_vote(global const float *y, global float *votes, int num_rois, int depth, int out_height,
                     int out_width) {
    const int at = get_global_id(0), bins = out_height * out_width;
    if (at >= num_rois * depth) return;
    y += at * bins;
    float sum = 0.0f;
    for (int i = 0; i < out_height; i++) {
        float row_sum = 0.0f;  // summing each row apart loses less to rounding
        for (int j = 0; j < out_width; j++) row_sum += y[i * out_width + j];
        sum += row_sum;
    }
    votes[at] = sum / bins;
}
