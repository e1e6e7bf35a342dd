//! A hot function that is inlined.

#[inline(always)]
fn add(sum: u64, item: u64) -> u64 {
    (((sum + item) % 1_000_003 * 31 % 999_983) * 37 % 999_979) * 41 % 999_961 // hot
}

fn main() {
    let mut sum = 1;
    for item in 0..std::hint::black_box(30_000_000) {
        sum = add(sum, item); // call
    }
    std::hint::black_box(sum);
}
