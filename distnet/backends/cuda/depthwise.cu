// The passes of a depthwise convolution. A thread works on a strip of neighbouring pixels and a few
// channels, in registers, so that each value that it loads serves a whole row of the filter.

typedef Vector<{{ stored }}, {{ lanes }}> Packed;

constexpr int LANES = {{ lanes }}, STRIP = {{ strip }}, VECTORS = {{ channels // lanes }};
// So many neighbouring threads take neighbouring channels. The next ones take the next row, and
// find most of what they read in the L1 cache.
constexpr int RUN = {{ run }}, RUNS = VECTORS / RUN;

//% for name, axis in [("Down", op.down), ("Across", op.across)]
struct {{ name }} {
    static constexpr int SOURCE = {{ axis.source }}, RESULT = {{ axis.result }}, TAPS = {{ axis.taps }};
    static constexpr int SPACING = {{ axis.spacing }};

    // Where a tap reads for a place of the result, times SPACING. It reads nothing in between.
    INLINE constexpr int reach(int place, int tap) {
        return place * {{ axis.stride }} + tap * {{ axis.dilation }} - {{ axis.padding }};
    }
};
//% endfor

constexpr int STRIPS = (Across::RESULT + STRIP - 1) / STRIP;
// The columns that the first strip reads.
constexpr int FIRST = {{ span.start }}, SPAN = {{ span | length }};

// Widens COUNT pixels of a row from the column `first` on, with zeros outside the row.
template <int COUNT>
INLINE void load(float (&values)[COUNT][LANES], const Packed *row, int first, int width) {
    #pragma unroll
    for (int place = 0; place < COUNT; ++place) {
        Packed packed = {};
        if ((uint32_t)(first + place) < width) packed.load(row[(first + place) * VECTORS].elements);
        #pragma unroll
        for (int lane = 0; lane < LANES; ++lane) values[place][lane] = {{ widen }}(packed[lane]);
    }
}

// Calls use(place, tap, lane, value) for all that a strip's windows have in one row of the source.
template <typename Use>
INLINE void for_each_tap(const Packed *source, int64_t image, int row, int strip, int row_tap, Use use) {
    const int reached = Down::reach(row, row_tap), source_row = reached / Down::SPACING;
    if (reached < 0 || reached % Down::SPACING || source_row >= Down::SOURCE) return;
    source += (image * Down::SOURCE + source_row) * Across::SOURCE * VECTORS;
    float values[SPAN][LANES];
    load(values, source, strip * {{ strip * op.across.stride // op.across.spacing }} + FIRST, Across::SOURCE);
    #pragma unroll
    for (int place = 0; place < STRIP; ++place) {
        #pragma unroll
        for (int tap = 0; tap < Across::TAPS; ++tap) {
            const int column = Across::reach(place, tap);
            if (column % Across::SPACING) continue;
            #pragma unroll
            for (int lane = 0; lane < LANES; ++lane)
                use(place, tap, lane, values[column / Across::SPACING - FIRST][lane]);
        }
    }
}

// Takes the next digit of `number`, in the base `count`.
INLINE int take({{ counter }} &number, uint32_t count) {
    const int digit = number % count;
    number /= count;
    return digit;
}

//% if op.parts
// Each thread sums the gradient of one row of the filters, over one part of all strips.
extern "C" __global__ __launch_bounds__(THREADS)
void depthwise(const Packed *source, const Packed *incoming, Vector<float, LANES> *partial_sums) {
    constexpr int64_t ALL = (int64_t){{ batch }} * STRIPS * Down::RESULT, PARTS = {{ op.parts }};
    {{ counter }} part = ({{ counter }})blockIdx.x * THREADS + threadIdx.x;
    int vector = take(part, RUN);
    const int row_tap = take(part, Down::TAPS);
    vector += take(part, RUNS) * RUN;
    if (part >= PARTS) return;

    Vector<float, LANES> sums[Across::TAPS] = {};
    const {{ counter }} end = ALL * (part + 1) / PARTS;
    #pragma unroll 1
    for ({{ counter }} number = ALL * part / PARTS; number < end; ++number) {
        {{ counter }} image = number;
        const int row = take(image, Down::RESULT), strip = take(image, STRIPS);
        const int64_t start = ((int64_t)image * Down::RESULT + row) * Across::RESULT * VECTORS;
        float factors[STRIP][LANES];
        load(factors, incoming + start + vector, strip * STRIP, Across::RESULT);
        for_each_tap(source + vector, image, row, strip, row_tap, [&](int place, int tap, int lane, float value) {
            sums[tap][lane] = fmaf(value, factors[place][lane], sums[tap][lane]);
        });
    }
    partial_sums += ((int64_t)part * Down::TAPS + row_tap) * Across::TAPS * VECTORS + vector;
    #pragma unroll
    for (int tap = 0; tap < Across::TAPS; ++tap) sums[tap].store(partial_sums[tap * VECTORS].elements);
}
//% else
// Each thread computes one strip of the result.
extern "C" __global__ __launch_bounds__(THREADS)
void depthwise(const Packed *source, const Packed *filters, Packed *result) {
    {{ counter }} image = ({{ counter }})blockIdx.x * THREADS + threadIdx.x;
    int vector = take(image, RUN);
    const int row = take(image, Down::RESULT);
    vector += take(image, RUNS) * RUN;
    const int strip = take(image, STRIPS);
    if (image >= {{ batch }}) return;

    float sums[STRIP][LANES] = {};
    #pragma unroll {{ 3 if op.down.taps <= 3 else 1 }}
    for (int row_tap = 0; row_tap < Down::TAPS; ++row_tap) {
        float factors[Across::TAPS][LANES];
        load(factors, filters + row_tap * Across::TAPS * VECTORS + vector, 0, Across::TAPS);
        for_each_tap(source + vector, image, row, strip, row_tap, [&](int place, int tap, int lane, float value) {
            sums[place][lane] = fmaf(value, factors[tap][lane], sums[place][lane]);
        });
    }
    result += (((int64_t)image * Down::RESULT + row) * Across::RESULT + strip * STRIP) * VECTORS + vector;
    #pragma unroll
    for (int place = 0; place < STRIP; ++place) {
        Packed packed;
        #pragma unroll
        for (int lane = 0; lane < LANES; ++lane) packed[lane] = {{ narrow }}(sums[place][lane]);
        if (strip * STRIP + place < Across::RESULT) packed.store(result[place * VECTORS].elements);
    }
}
//% endif
