//! The steps that try to make an observer use much memory.

use crate::{Rusage, again, burn, wait_for_a_line};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous};
use std::{
    fs::File,
    hint::black_box,
    io::Read,
    os::unix::process::CommandExt,
    process::{self, Stdio},
    ptr,
};

/// Starts `count` processes that each exec `depth` times, says so, and reaps them once standard
/// input closes. One at a time, so that the observer gets a CPU and sees every exec.
pub fn exec_chains(count: usize, depth: usize) {
    for _ in 0..count {
        let mut first = again("first-link");
        let first = first.args(["exec-chain", &depth.to_string()]).stdout(Stdio::piped()).spawn();
        first.map(|mut child| child.stdout.take()).unwrap().unwrap().read_exact(&mut [0]).unwrap();
    }
    println!("0");
    (0..count).for_each(|_| _ = Rusage::wait(-1));
}

/// Each command line is nearly 4 KiB long and unlike any other. The last process is `last-link`.
pub fn exec_chain(left: usize) {
    let Some(left) = left.checked_sub(1) else {
        println!("0");
        return wait_for_a_line();
    };
    let padding = format!("{}-{left}-{}-the-end", process::id(), "x".repeat(4000));
    let mut next = again(if left == 0 { "last-link" } else { "link" });
    panic!("{}", next.args(["ignore", &padding, "exec-chain", &left.to_string()]).exec());
}

/// Burns CPU time for ever, at the end of a random path through `depth` calls.
pub fn varied_stacks(depth: usize) {
    let mut seed = u64::from(process::id());
    loop {
        seed = descend(depth, seed);
    }
}

macro_rules! functions {
    ($($name:ident)*) => {
        const FUNCTIONS: &[fn(usize, u64) -> u64] = &[$($name),*];
        $(
            #[inline(never)]
            fn $name(depth: usize, seed: u64) -> u64 {
                // Code of its own keeps the linker from merging it with the others.
                black_box(stringify!($name));
                black_box(descend(depth, seed))
            }
        )*
    };
}

functions!(parse plan scan join sort group filter project encode decode hash merge);

#[inline(always)]
fn descend(depth: usize, seed: u64) -> u64 {
    let seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
    let Some(depth) = depth.checked_sub(1) else {
        burn(0.0002);
        return seed;
    };
    FUNCTIONS[(seed >> 33) as usize % FUNCTIONS.len()](depth, seed)
}

/// Writes an endless loop at `address`, says so, and runs it.
pub fn spin_in_generated_code(address: usize) {
    let code: &[u8] = if cfg!(target_arch = "x86_64") { &[0xeb, 0xfe] } else { &[0, 0, 0, 0x14] };
    let access = ProtFlags::READ | ProtFlags::WRITE | ProtFlags::EXEC;
    let place = MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE;
    // SAFETY: the page is new, and holds a function that touches nothing.
    unsafe {
        let page = mmap_anonymous(address as _, 4096, access, place).unwrap();
        ptr::copy(code.as_ptr(), page.cast(), code.len());
        println!("0");
        std::mem::transmute::<*mut libc::c_void, extern "C" fn()>(page)();
    }
}

/// Maps the file at `path` as code, `count` times.
pub fn map_files(count: usize, path: &str) {
    let (file, access) = (File::open(path).unwrap(), ProtFlags::READ | ProtFlags::EXEC);
    for _ in 0..count {
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        unsafe { mmap(ptr::null_mut(), 4096, access, MapFlags::PRIVATE, &file, 0) }.unwrap();
    }
}
