// A program's own buffers, made symmetric. They come from CUDA's driver, or from its mock.
#include <dlfcn.h>

#ifdef __HIP__
template <class Add, class Remove> static void buffers_become_symmetric(Test, Add, Remove) {}
#else
template <class... Arguments> static void driver(const char *name, Arguments... arguments) {
    assert(!reinterpret_cast<int (*)(Arguments...)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))(arguments...));
}

static char *new_buffer(size_t bytes) {
    int device = 0;
    assert(!cudaGetDevice(&device));
    // Pinned memory of this GPU, shared by descriptor, for reading and writing.
    alignas(8) int properties[8] = {1, 1, 1, device}, access[] = {1, device, 3};
    uint64_t memory = 0, none = 0;
    char *buffer = nullptr;
    driver("cuMemCreate", &memory, bytes, properties, none), driver("cuMemAddressReserve", &buffer, bytes, none, none, none);
    driver("cuMemMap", buffer, bytes, none, memory, none), driver("cuMemSetAccess", buffer, bytes, access, size_t(1));
    return buffer;
}

// `add(buffer, bytes, wish)` gives the symmetric address, and `remove(address, bytes)` 0.
template <class Add, class Remove> static void buffers_become_symmetric(Test t, Add add, Remove remove) {
    constexpr size_t bytes = 4 << 20, last = bytes / sizeof(int) - 1;
    auto passes_on = [&](void *symmetric, char *buffer, int base) {
        int got = 0;
        API(int_p)((int *)symmetric + last, base + t.me, t.right), API(barrier_all)();
        driver("cuMemcpyAsync", &got, (int *)buffer + last, sizeof got, nullptr), driver("cuStreamSynchronize", nullptr);
        assert(got == base + t.left);
    };
    char *first = new_buffer(bytes), *second = new_buffer(bytes);
    void *one = add(first, bytes, nullptr), *two = add(second, bytes, nullptr);
    assert(one && two && one != two);
    passes_on(one, first, 10), passes_on(two, second, 20);

    // What one PE gets wrong fails on all.
    assert(!add(t.me == 1 ? (char *)&t : first, bytes, nullptr) && !add(first + bytes / 2, bytes / 2, nullptr));
    assert(!add(first, 100, nullptr) && remove(t.heap, bytes) && !remove(one, bytes) && remove(one, bytes));

    // Its addresses serve again, for a buffer or for the heap.
    assert(add(first, bytes, one) == one && !remove(two, bytes));
    passes_on(one, first, 30);
    void *blocks[32];
    int count = 0;
    do assert(count < 32 && (blocks[count] = API(malloc)(bytes)));
    while (blocks[count++] != two);
    API(int_p)((int *)two + last, 40, t.right), API(barrier_all)();
    assert(API(int_g)((int *)two + last, t.me) == 40);
    while (count) API(free)(blocks[--count]);
    assert((two = add(second, bytes, nullptr)) && API(int_g)((int *)two + last, t.me) == 20 + t.left && !remove(one, bytes));
}
#endif
