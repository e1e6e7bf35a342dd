//! What holds for each architecture, with no service manager or container engine.

use observer_tests::guest::sh;

#[test]
#[ignore = "needs a guest"]
fn the_package_s_binary_asks_no_more_of_the_c_library_than_debian_11_has() {
    sh(r#"mkdir /tmp/deb; cd /tmp/deb; ar x "$OBSERVER_DEB"; busybox xzcat data.tar.xz | tar x"#);
    let needed =
        sh(r"readelf -V /tmp/deb/usr/bin/observer | grep -o 'GLIBC_2\.[0-9]*' | cut -d. -f2");
    assert!(needed.lines().all(|minor| minor.parse::<u32>().unwrap() <= 31), "{needed}");
    assert!(sh("/tmp/deb/usr/bin/observer doctor").contains("ok    probes"));
}

#[test]
#[ignore = "needs a guest"]
fn the_image_holds_all_that_its_binary_loads() {
    let version = sh(r#"mkdir -p /tmp/image/root; cd /tmp/image; tar xf "$OBSERVER_IMAGE"
        tar xf "$(ls -S blobs/sha256/* | sed -n 1p)" -C root
        chroot root /usr/bin/observer --version"#);
    assert!(version.starts_with("observer "), "{version}");
}
