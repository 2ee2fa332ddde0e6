// Bands of sizes, so that boxes far larger or smaller than is usual get cells that suit them.
//
// Each band of widths spans a factor of 256, and the usual width is in the middle of band 0. Heights are alike.

// Returns a size's bits as integers, which rise by 1 << 23 each time that it doubles.
INLINE int2 log_of(float2 size) { return as_int2(MIN(MAX(size, 1e-30f), 1e30f)); }

INLINE int2 band_of(float2 size, float2 usual_size) { return (log_of(size) - log_of(usual_size) + (1 << 25)) >> 26; }

// Returns one over the size in the middle of a band.
INLINE float2 band_scale(int2 band, float2 usual_size) {
    return as_float2(as_int2(1.0f / as_float2(log_of(usual_size))) - band * (1 << 26));
}

// Steps through the bands from `first` to `last`, widths first. After the last, y is past that of `last`.
INLINE int2 next_band(int2 band, int2 first, int2 last) {
    return band.x < last.x ? (int2)(band.x + 1, band.y) : (int2)(first.x, band.y + 1);
}

// Returns a band of widths and one of heights, as 10 bits.
INLINE uint band_number(int2 band) { return (band.x & 31) << 5 | (band.y & 31); }
