// What generated_code.py calls: decodes one frame into rows of corners, score and class, and any masks.
#include "decoder.h"

enum { CAPACITY = 100000 };

int run(const decoder_output *outputs, float (*rows)[6], unsigned char *masks, int width, int height) {
    static decoder_box boxes[CAPACITY];
    const decoder_settings settings = DECODER_DEFAULT_SETTINGS;
    int count = 0, kept = 0;
    decoder_decode(outputs, width, height, &settings, boxes, CAPACITY, &count);
    for (const decoder_box *box = boxes; box < boxes + count; box++) {
#ifdef HAS_MASKS
        static float scratch[DECODER_MASK_WIDTH * DECODER_MASK_HEIGHT];
        if (!decoder_mask(outputs, width, height, box, scratch, masks + (size_t)kept * width * height)) continue;
#endif
        const float row[6] = {box->x1, box->y1, box->x2, box->y2, box->score, (float)box->class_id};
        for (int at = 0; at < 6; at++) rows[kept][at] = row[at];
        kept++;
    }
    return kept;
}
