use super::*;
use proptest::prelude::*;

#[test]
fn generated_parts_go() {
    for (name, place, lasting) in [
        ("surefirebooter-20260102030405678_3.jar", Place::Elsewhere, "surefirebooter.jar"),
        ("surefirebooter2011370259698845891.jar", Place::Elsewhere, "surefirebooter.jar"),
        ("cmTC_e7f40", Place::Elsewhere, "cmTC"),
        ("app-15-gb07de41.jar", Place::Elsewhere, "app.jar"),
        ("script-0-7bq2z", Place::Elsewhere, "script"),
        ("5120034.head1.SC", Place::Elsewhere, "head1.SC"),
        ("export-2026-01-02T03-04-05.sh", Place::Elsewhere, "export.sh"),
        ("shop_tests-57d83f9a9e9e0983", Place::Elsewhere, "shop_tests"),
        ("tmpb5q5n5_a.plot.R", Place::Elsewhere, "a.plot.R"),
        ("rpm-tmp.hakTro", Place::Temporary, "rpm-tmp"),
        (".install.4821", Place::Temporary, ".install"),
        ("redis-4fef9fed-d03e-cbac-d480-8f4d4bc45ecb", Place::Workload, "redis"),
        ("web.1.gkgjmy7jr5mksjeq6k9f7vifp", Place::Workload, "web"),
        ("1588194037.6410320.shell", Place::Elsewhere, ""),
        ("8899552f-5d49-47e7-bfb1-6f6db8319141.sh", Place::Elsewhere, ""),
    ] {
        assert_eq!(lasting_part(name, place).unwrap_or_default(), lasting, "{name}");
    }
}

#[test]
fn lasting_names_stay() {
    const NAMES: &str = "s3-sync-v2.py sha256sum b2sum x86_64-linux-gnu-gcc-12 i686-w64-mingw32-g++ \
        php-fpm8.2 ssh-ed25519-keygen log4j-to-slf4j.jar shop-0.0.1-SNAPSHOT.jar report_2026.py \
        org.shop.Base64Encoder NetworkManager mongod-27018 e2fsck ec2-metadata k3s-agent check-https größe-7 [ .";
    for name in NAMES.split_whitespace() {
        for place in [Place::Elsewhere, Place::Workload] {
            assert_eq!(lasting_part(name, place).as_deref(), Some(name));
        }
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn no_number_hash_or_uuid_is_left(
        id in "[0-9]{5,20}|[0-9a-f]{8,64}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
        separator in "[-_.]",
    ) {
        let name = format!("nightly{separator}{id}{separator}upload.sh");
        prop_assert_eq!(lasting_part(&name, Place::Elsewhere), Some(format!("nightly{separator}upload.sh")));
    }

    #[test]
    fn what_is_left_is_taken_from_the_name(name in "[-_.a-fkxT0-9é]{0,40}") {
        let lasting = lasting_part(&name, Place::Temporary).unwrap_or_default();
        let mut letters = name.chars();
        prop_assert!(lasting.chars().all(|kept| letters.any(|letter| letter == kept)));
    }
}
