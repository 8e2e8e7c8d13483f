/* What the recurrent operators share. A layer's state is a pool [slots, ...]. Each sequence of a step
 * reads its past from one slot, or zeros if that is -1, and leaves its state in another. So a step can be
 * repeated, and any slot can serve as a snapshot. */
#pragma once

#include "../ort/operator.h"

typedef struct {
    size_t count;
    const int32_t *starts; /* [count + 1]: each sequence's first token, and then their total */
    const int32_t *slots;  /* [count][2]: the slot to read, and the one to write */
    float *pool;
    size_t slot_size;
} Sequences;

/* NULL stands for zeros. */
static inline const float *past_state(const Sequences *sequences, size_t s) {
    const int32_t slot = sequences->slots[2 * s];
    return slot < 0 ? NULL : sequences->pool + (size_t)slot * sequences->slot_size;
}

static inline float *next_state(const Sequences *sequences, size_t s) {
    return sequences->pool + (size_t)sequences->slots[2 * s + 1] * sequences->slot_size;
}

static inline Problem check_sequences(const Sequences *sequences, size_t tokens, int64_t slot_count) {
    const int32_t *starts = sequences->starts, *slots = sequences->slots;
    REQUIRE(starts[0] == 0 && starts[sequences->count] == (int64_t)tokens,
            "the sequences must cover all tokens");
    for (size_t s = 0; s < sequences->count; s++) {
        const int32_t read = slots[2 * s], written = slots[2 * s + 1];
        REQUIRE(starts[s] < starts[s + 1], "each sequence must have a token");
        REQUIRE(read >= -1 && read < slot_count && written >= 0 && written < slot_count,
                "a slot is outside the pool");
        size_t uses = 0;
        for (size_t i = 0; i < 2 * sequences->count; i++) uses += slots[i] == written;
        REQUIRE(uses == 1, "a slot that is written must have no other use in the step");
    }
    return NULL;
}

/* The pool is the input `port`, of a rank that the caller has checked. sequence_starts and state_slots
 * follow it. Inputs are read-only, so it is written through the second output. */
static inline Problem read_sequences(const Call *call, size_t port, size_t tokens, Sequences *sequences) {
    const Tensor pool = input(call, port), starts = input(call, port + 1), slots = input(call, port + 2);
    REQUIRE(slots.rank == 2 && extent(slots, 1) == 2 && is_vector(starts, extent(slots, 0) + 1),
            "state_slots must be [sequences, 2], and sequence_starts [sequences + 1]");
    void *written;
    REQUIRE(output(call, 1, pool.shape, pool.rank, &written) && written == pool.data,
            "the state output must be bound to its input");
    *sequences = (Sequences){extent(slots, 0), starts.data, slots.data, written, .slot_size = 1};
    for (size_t axis = 1; axis < pool.rank; axis++) sequences->slot_size *= extent(pool, axis);
    return check_sequences(sequences, tokens, pool.shape[0]);
}
