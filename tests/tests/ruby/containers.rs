//! Ruby under a real container runtime, on each guest's kernel.

use crate::bench;
use observer_tests::{
    Daemon, Sandbox,
    guest::sh,
    profile::{Folded, config, record},
};

#[test]
#[ignore = "needs a guest"]
fn a_container_s_methods_have_their_names_and_its_service() {
    let (bench, sandbox) = (bench(), Sandbox::new());
    let (root, scripts) = (sandbox.path("root"), bench.path(""));
    let (root, scripts) = (root.display(), scripts.display());
    sh(&format!(
        "mkdir {root}; cp -L --parents -t {root} /usr/bin/ruby $(ldd /usr/bin/ruby | grep -o '/[^ ]*')"
    ));
    let daemon = Daemon::with(&sandbox, &config(&sandbox, 49, ""), &[]);
    let profile = Folded::read(&record(&daemon, || {
        sh(&format!(
            "podman run --rm --network none --name shop -v {scripts}:/app -w /app \
             --rootfs {root} /usr/bin/ruby --disable-gems split.rb 10"
        ));
    }));
    let [heavy, light] = ["Shop::Cart#heavy", "Shop::Cart.light"].map(|method| {
        let path = ["<main>", "Object#for_seconds", "block in <main>", method, "Object#count"];
        profile.count(|stack| stack.service == "shop" && stack.has(&path))
    });
    println!("{heavy} heavy and {light} light, of {}", profile.count(|s| s.service == "shop"));
    assert!(heavy > light && light > 10, "{heavy} to {light}:\n{profile}");
}
