//! Just enough of each interpreter's options to step over them.

/// Long options and extensions are separated by spaces. A long option that ends in `*` is a prefix.
pub struct Syntax {
    /// Short options that give code, or read it from standard input.
    pub inline: &'static str,
    /// Short options whose value, attached or next, is what runs.
    pub runs: &'static str,
    /// Short options with a value, attached or next.
    pub valued: &'static str,
    /// Short options whose value, if any, is attached.
    pub attached: &'static str,
    /// Short options that take the rest of the word only if that starts with `:` or `=`.
    pub qualified: &'static str,
    /// Short options with no value.
    pub flags: &'static str,
    /// Whole-word options of the same kinds. Their values come next, or after `=`.
    pub long_inline: &'static str,
    pub long_runs: &'static str,
    pub long_valued: &'static str,
    pub long_flags: &'static str,
    /// What its scripts end in.
    pub extensions: &'static str,
    pub family: Family,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    /// Options may start with `+`.
    Shell,
    /// Every option is a whole word, and `@FILE` stands for more of them.
    Java,
    Other,
}

const PLAIN: Syntax = Syntax {
    inline: "",
    runs: "",
    valued: "",
    attached: "",
    qualified: "",
    flags: "",
    long_inline: "",
    long_runs: "",
    long_valued: "",
    long_flags: "",
    extensions: "",
    family: Family::Other,
};

const SHELL: Syntax = Syntax {
    inline: "cs",
    valued: "oO",
    flags: "abefhiklmnpruvxBCEHPV",
    long_inline: "--command",
    long_valued: "--rcfile --init-file --emulate",
    long_flags: "--login --norc --noprofile --noediting --posix --restricted --verbose --debug",
    extensions: "sh bash zsh ksh csh",
    family: Family::Shell,
    ..PLAIN
};

const FISH: Syntax = Syntax {
    inline: "c",
    valued: "CdDfop",
    flags: "ilnNP",
    long_inline: "--command",
    long_valued: "--init-command --debug --debug-output --features --profile --profile-startup",
    long_flags: "--login --interactive --private --no-*",
    extensions: "fish",
    ..PLAIN
};

const PYTHON: Syntax = Syntax {
    inline: "c",
    runs: "m",
    valued: "WXQ",
    flags: "bBdEiIOPqRsStuvx3",
    long_valued: "--check-hash-based-pycs --jit",
    extensions: "py pyc pyz",
    ..PLAIN
};

const RUBY: Syntax = Syntax {
    inline: "e",
    valued: "IrCEX",
    attached: "FixJ",
    qualified: "W",
    // `-K` is followed by one letter, and then by more options.
    flags: "acdlnpsSuUvwyKT0123456789",
    long_valued: "--enable --disable --encoding --external-encoding --internal-encoding",
    long_flags: "--enable-* --disable-* --jit* --yjit* --zjit* --mjit* --rjit* --verbose --debug \
        --dev --server",
    extensions: "rb ru rake",
    ..PLAIN
};

const PERL: Syntax = Syntax {
    inline: "eE",
    valued: "I",
    attached: "MmiCDxFV",
    qualified: "dt",
    flags: "acfglnpsSTuUwWX0123456789",
    extensions: "pl pm plx t cgi psgi",
    ..PLAIN
};

const NODE: Syntax = Syntax {
    inline: "ep",
    valued: "rC",
    flags: "ci",
    long_inline: "--eval --print --run",
    long_valued: "--require --import --loader --experimental-loader --conditions --env-file \
        --env-file-if-exists --input-type --title --inspect-port --icu-data-dir --openssl-config \
        --diagnostic-dir --disable-warning --watch-path --unhandled-rejections --dns-result-order \
        --max-old-space-size --max-http-header-size --stack-trace-limit",
    long_flags: "--no-* --inspect --inspect-brk --enable-source-maps --expose-gc --expose_gc \
        --harmony* --preserve-symlinks* --trace-warnings --trace-deprecation --trace-uncaught \
        --experimental-modules --experimental-vm-modules --use-openssl-ca --use-system-ca \
        --openssl-legacy-provider --abort-on-uncaught-exception --perf-* --watch --test \
        --interpreted-frames-native-stack --optimize-for-size --optimize_for_size",
    extensions: "js mjs cjs ts mts cts",
    ..PLAIN
};

const PHP: Syntax = Syntax {
    inline: "rBRESa",
    runs: "fF",
    valued: "cdzt",
    flags: "CeHlnqsw",
    // After `--` come the arguments of code on standard input.
    long_inline: "-- --run --process-begin --process-code --process-end --server --interactive",
    long_runs: "--file --process-file",
    long_valued: "--php-ini --define --zend-extension --docroot",
    long_flags: "--no-*",
    extensions: "php phar",
    ..PLAIN
};

const JAVA: Syntax = Syntax {
    long_runs: "-jar -m --module",
    long_valued: "-cp -classpath --class-path -p --module-path --upgrade-module-path --add-modules \
        --add-opens --add-exports --add-reads --patch-module --limit-modules \
        --enable-native-access --source",
    long_flags: "-D* -X* -agentlib:* -agentpath:* -javaagent:* -verbose* -ea* -da* -esa -dsa \
        -enable* -disable* -server -client -d64 -showversion -splash:* -noverify --enable-preview",
    extensions: "jar war java",
    family: Family::Java,
    ..PLAIN
};

/// What may follow an interpreter's name and version, as in `python3.13t` and `bash-static`.
const VARIANTS: &str = "t m d dm td dbg debug static mri cli zts";

impl Syntax {
    pub fn of(cmd: &str) -> Option<&'static Self> {
        let cmd = cmd.strip_prefix("platform-").unwrap_or(cmd);
        let (name, rest) =
            cmd.split_at(cmd.find(|c: char| !c.is_alphabetic()).unwrap_or(cmd.len()));
        let variant = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-');
        if !(variant.is_empty() || lists(VARIANTS, variant) || variant.ends_with("-linux-gnu")) {
            return None;
        }
        Some(match name {
            "sh" | "bash" | "rbash" | "dash" | "ash" | "zsh" | "ksh" | "mksh" | "csh" | "tcsh" => {
                &SHELL
            }
            "fish" => &FISH,
            "python" | "pypy" => &PYTHON,
            "ruby" | "jruby" => &RUBY,
            "perl" => &PERL,
            "node" | "nodejs" => &NODE,
            "php" => &PHP,
            "java" => &JAVA,
            _ => return None,
        })
    }
}

/// Whether `word` is in one of the lists of a [`Syntax`].
pub fn lists(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|item| match item.strip_suffix('*') {
        Some(prefix) => word.starts_with(prefix),
        None => word == item,
    })
}
