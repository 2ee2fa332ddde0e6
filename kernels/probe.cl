// The least that shows a driver can build and launch. y: [1].
kernel void probe(global int *y, int value) {
    if (get_global_id(0) == 0) y[0] = value;
}
