// Fibers. swapcontext makes a system call at every switch, so x86-64 has a switch of its own.
#pragma once

#if defined(__x86_64__) && defined(__ELF__)

struct Fiber {
    void* stack;
};

// Saves the registers that a callee must keep, and resumes the other fiber where it left off.
extern "C" __attribute__((visibility("hidden"))) void switch_fiber(Fiber& from, Fiber& to);
asm(R"(
    .pushsection .text
    .type switch_fiber, @function
switch_fiber:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov (%rsi), %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

inline void start_fiber(Fiber& fiber, char* stack, long size, void (*body)()) {
    void** top = (void**)(stack + size);
    top[-2] = (void*)body;  // where `ret` goes, leaving the stack aligned as after a call
    fiber.stack = top - 8;
}

#else

#include <ucontext.h>

struct Fiber {
    ucontext_t context;
};

inline void switch_fiber(Fiber& from, Fiber& to) { swapcontext(&from.context, &to.context); }

inline void start_fiber(Fiber& fiber, char* stack, long size, void (*body)()) {
    getcontext(&fiber.context);
    fiber.context.uc_stack.ss_sp = stack;
    fiber.context.uc_stack.ss_size = size;
    makecontext(&fiber.context, body, 0);
}

#endif
