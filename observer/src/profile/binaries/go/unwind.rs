//! Finds the caller of a Go function, also where the runtime has switched stacks. It follows
//! `runtime/traceback.go`.

use crate::profile::{
    binaries::{
        Caller, Rule,
        registers::{FP, RETURN, RETURN_IS_PUSHED, Registers, SP},
    },
    sampler::Tick,
};

/// A function's flags: it is the first of a stack; it sets the stack pointer as no table can say.
const TOP_FRAME: u8 = 1;
const WRITES_SP: u8 = 2;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Ordinary,
    /// It goes on to the thread's stack for good. Go's own profiles begin there too.
    LeavesGoroutine,
    /// It goes there, and comes back.
    VisitsThreadStack,
    /// It goes there on behalf of its caller, which has no frame yet.
    GrowsStack,
    MovesSp,
    /// On arm64, the runtime has put the link register on the stack to make room for a call to it.
    BorrowsLink,
}

pub struct Unwind {
    kind: Kind,
    /// How far the stack pointer is below where it was at the entry.
    size: u64,
    rule: Rule,
    /// The runtime has made up its return address, so no call comes before that.
    pub is_injected: bool,
}

impl Unwind {
    pub fn new(name: &str, flags: u8, size: u32) -> Self {
        let in_runtime = name.strip_prefix("runtime.").unwrap_or_default();
        let interrupts = matches!(in_runtime, "asyncPreempt" | "sigpanic" | "sigpanic0");
        let kind = match in_runtime {
            _ if interrupts && !RETURN_IS_PUSHED => Kind::BorrowsLink,
            _ if flags & WRITES_SP == 0 => Kind::Ordinary,
            // It fakes a frame that leads back to the Go code which called C.
            "cgocallback" => Kind::Ordinary,
            "mcall" => Kind::LeavesGoroutine,
            "systemstack" | "asmcgocall" => Kind::VisitsThreadStack,
            "morestack" => Kind::GrowsStack,
            _ => Kind::MovesSp,
        };
        let below = i64::from(size);
        let (kind, rule) = match (in_runtime, size) {
            ("sigtramp", _) if RETURN_IS_PUSHED => (Kind::Ordinary, Rule::signal(below + 8)),
            ("sigreturn" | "sigreturn__sigaction", _) if RETURN_IS_PUSHED => {
                (Kind::Ordinary, Rule::signal(0))
            }
            // On arm64 `sigtramp` returns to the vDSO, which has the rule.
            _ if flags & TOP_FRAME != 0 && in_runtime != "sigtramp"
                || name.starts_with("_rt0_") =>
            {
                (Kind::Ordinary, Rule::root())
            }
            (_, 0) if RETURN_IS_PUSHED => (kind, Rule::plain(SP, 8, [(RETURN, -8)])),
            _ if RETURN_IS_PUSHED => (kind, Rule::plain(SP, below + 8, [(RETURN, -8), (FP, -16)])),
            (_, 0) => (kind, Rule::plain(SP, 0, [])),
            _ => (kind, Rule::plain(SP, below, [(RETURN, -below), (FP, -below - 8)])),
        };
        // On arm64 its caller has put nothing on the stack yet, as if it had been interrupted.
        let precedes_frame = kind == Kind::GrowsStack && !RETURN_IS_PUSHED;
        let is_injected =
            rule.is_signal || interrupts || in_runtime == "cgocallback" || precedes_frame;
        Self { kind, size: size.into(), rule, is_injected }
    }

    pub fn caller(&self, registers: &Registers, tick: &Tick) -> Caller {
        let goroutine = tick.sample.goroutine;
        let from = |sp| self.rule.caller(&registers.returned(registers.pc(), sp), tick.stack);
        // Any function with a frame sets the frame pointer, and those that it calls keep that.
        let by_frame_pointer = || {
            let below = if RETURN_IS_PUSHED { self.size } else { 0 };
            from(registers.fp().wrapping_add(8).wrapping_sub(below))
        };
        let has_left = !goroutine.holds(registers.sp());
        match self.kind {
            Kind::LeavesGoroutine if has_left => Caller::None,
            Kind::GrowsStack if has_left && goroutine.sp == 0 => Caller::None,
            Kind::GrowsStack if has_left => {
                let mut caller = *registers;
                caller.set(RETURN, goroutine.link);
                Caller::At(caller.returned(goroutine.pc, goroutine.sp))
            }
            Kind::VisitsThreadStack if has_left => match (self.size, goroutine.sp) {
                // It was on the thread's stack already. Older releases for arm64 clear the frame
                // pointer as they go there.
                (1.., _) if registers.fp() != 0 && !goroutine.holds(registers.fp()) => {
                    by_frame_pointer()
                }
                (1.., 0) => by_frame_pointer(),
                (0, 0) => Caller::Unknown,
                (_, sp) => from(sp),
            },
            Kind::MovesSp if self.size > 0 => by_frame_pointer(),
            Kind::BorrowsLink => match self.rule.caller(registers, tick.stack) {
                Caller::At(mut caller) => {
                    caller.set(RETURN, tick.stack.word(caller.sp(), 8).unwrap_or(0));
                    Caller::At(caller.returned(caller.pc(), caller.sp().wrapping_add(16)))
                }
                other => other,
            },
            _ => self.rule.caller(registers, tick.stack),
        }
    }
}
