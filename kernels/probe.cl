// The least that shows a driver can build, launch and finish a long loop. y: [count + 1].
// Each work-item writes one value. The first also runs the loop, and writes its result last in y.
kernel void probe(global uint *y, int count, int value, int turns, int factor) {
    if (get_global_id(0) < count) y[get_global_id(0)] = value;
    if (get_global_id(0) == 0) {
        uint sum = 0;  // each turn needs the one before, so a compiler cannot fold or vectorise the loop
        for (int turn = 0; turn < turns; turn++) sum = sum * (uint)factor + 1;
        y[count] = sum;
    }
}
