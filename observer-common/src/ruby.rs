//! How the sampler finds Ruby's frames, and what it keeps of each.

/// Frames of one stack that are kept, from the innermost out.
pub const RUBY_FRAMES_MAX: usize = 2048;
/// How many [`Image`](crate::Image)s can be registered as Ruby at once.
pub const RUBY_IMAGES_MAX: usize = 512;

record! { 64,
    /// A value of the `RUBIES` map: the byte offsets that differ between Ruby's versions.
    #[derive(Default)]
    pub struct RubyProbe {
        /// Comes back as [`Interpreted::runtime`](crate::Interpreted::runtime).
        pub runtime: u32,
        pub frame_size: u32,
        pub context_thread: u32,
        pub thread_context: u32,
        pub thread_vm: u32,
        pub thread_blocking: u32,
        pub vm_heap: u32,
        pub heap_flags: u32,
        /// The bit of those flags that is set during a collection; 0 if it is not known.
        pub collecting_mask: u32,
        pub body_location: u32,
        pub definition_name: u32,
        /// Two words, at most four apart, that tell a class from the next one in its place.
        pub class_marks: [u32; 2],
        /// From the thread pointer to the pointer to the thread's vector of TLS blocks.
        pub tls_vector: u32,
        /// Found by the probe: the offset of Ruby's block in that vector, in the upper half, and
        /// that of `ruby_current_ec` in the block. One word, as any CPU may write it.
        pub context_slot: u64,
    }
}

record! { 96,
    /// One control frame. The collector moves and frees objects, so it holds enough of what they
    /// pointed at for the daemon to tell, later, whether they are still the same.
    #[derive(Default, PartialEq, Eq, Hash)]
    pub struct RubyFrame {
        pub pc: u64,
        /// Its `rb_iseq_t`, and that object's body; 0 for a C function.
        pub code: u64,
        pub body: u64,
        /// The body's label, or the ID of a C function's name.
        pub label: u64,
        pub path: u64,
        /// The [`ruby_fingerprint`] of each. A method's label is never freed, and has 0.
        pub label_print: u64,
        pub path_print: u64,
        /// Its method entry, or that of the method around a block; 0 outside any method.
        pub method: u64,
        pub definition: u64,
        pub owner: u64,
        pub owner_marks: [u64; 2],
    }
}

/// Sums up a string by its object, which holds its length and its first bytes or their address.
#[inline(always)]
pub fn ruby_fingerprint(string: &[u64; 5]) -> u64 {
    crate::hash_words(0, &string[2..])
}

/// Whether an object with these flags is an instruction sequence.
#[inline(always)]
pub fn is_ruby_code(flags: u64) -> bool {
    is_ruby_memo(flags, 7)
}

/// Whether an object with these flags is a method entry.
#[inline(always)]
pub fn is_ruby_method_entry(flags: u64) -> bool {
    is_ruby_memo(flags, 6)
}

/// Whether an object with these flags is a `T_IMEMO` of the given `imemo_type`.
#[inline(always)]
pub fn is_ruby_memo(flags: u64, kind: u64) -> bool {
    flags & 0xf01f == kind << 12 | 0x1a
}
