//! Adds versions of Ruby to the profiler's table of offsets.
//!
//! The `rbspy-ruby-structs` crate has bindings for the internals of every release. For each
//! version, a small program is compiled against them and prints its row.

use anyhow::{Context, Result, ensure};
use std::{collections::BTreeMap, path::Path};
use xshell::{Shell, cmd};

const TABLE: &str = "observer/src/profile/runtimes/ruby/layouts.tsv";
const PREAMBLE: &str = "# Written by `cargo xtask ruby-layouts`. layout.rs explains the columns.";
const BINDINGS: &str = "rbspy-ruby-structs";
const OLDEST: [u32; 3] = [3, 1, 0];

/// A column, the text whose presence in the bindings says that a version has it, and its value.
const COLUMNS: &[(&str, &str, &str)] = &[
    ("frame_size", "", "size_of::<rb_control_frame_struct>()"),
    ("context_thread", "", "offset_of!(rb_execution_context_struct, thread_ptr)"),
    ("thread_context", "", "offset_of!(rb_thread_struct, ec)"),
    ("thread_vm", "", "offset_of!(rb_thread_struct, vm)"),
    ("thread_blocking", "", "offset_of!(rb_thread_struct, blocking_region_buffer)"),
    ("body_location", "", "offset_of!(rb_iseq_constant_body, location)"),
    ("body_lines", "", "offset_of!(rb_iseq_constant_body, insns_info)"),
    ("line_entry_size", "", "size_of::<iseq_insn_info_entry>()"),
    ("definition_name", "", "offset_of!(rb_method_definition_struct, original_id)"),
    ("string_embedded", "", "offset_of!(RString, as_.embed.ary)"),
    ("last_operator_id", "", "ruby_method_ids_tLAST_OP_ID"),
    ("singleton_flag", "", "ruby_fl_type_RUBY_FL_SINGLETON"),
    ("class_path", "pub classpath:", "offset_of!(RClass_and_rb_classext_t, classext.classpath)"),
    (
        "class_attached",
        "pub attached_object:",
        "offset_of!(RClass_and_rb_classext_t, classext.as_.singleton_class.attached_object)",
    ),
    ("vm_shapes", "pub shape_list:", "offset_of!(rb_vm_struct, shape_list)"),
];

/// What the probe and the daemon take for granted.
const ASSUMPTIONS: &[&str] = &[
    "offset_of!(rb_execution_context_struct, vm_stack) == 0",
    "offset_of!(rb_execution_context_struct, vm_stack_size) == 8",
    "offset_of!(rb_execution_context_struct, cfp) == 16",
    "offset_of!(rb_execution_context_struct, tag) == 24",
    "offset_of!(rb_control_frame_struct, pc) == 0",
    "offset_of!(rb_control_frame_struct, iseq) == 16",
    "offset_of!(rb_control_frame_struct, ep) == 32",
    "size_of::<rb_control_frame_struct>() <= 64",
    "offset_of!(rb_iseq_struct, body) == 16",
    "offset_of!(rb_iseq_constant_body, iseq_size) == 4",
    "offset_of!(rb_iseq_constant_body, iseq_encoded) == 8",
    "offset_of!(rb_iseq_constant_body_iseq_insn_info, size) == 16",
    "offset_of!(rb_iseq_constant_body_iseq_insn_info, succ_index_table) == 24",
    "offset_of!(iseq_insn_info_entry, line_no) == 0",
    "offset_of!(rb_iseq_location_struct, pathobj) == 0",
    "offset_of!(rb_iseq_location_struct, base_label) == 8",
    "offset_of!(rb_iseq_location_struct, label) == 16",
    "offset_of!(rb_method_entry_struct, def) == 16",
    "offset_of!(rb_method_entry_struct, called_id) == 24",
    "offset_of!(rb_method_entry_struct, owner) == 32",
    "offset_of!(rb_method_definition_struct, body) == 8",
    "offset_of!(vm_svar, cref_or_me) == 8",
    "offset_of!(RString, as_.heap.ptr) == 24",
    "offset_of!(RArray, as_.heap.len) == 16",
    "offset_of!(RArray, as_.heap.ptr) == 32",
    "imemo_type_imemo_svar == 2 && imemo_type_imemo_ment == 6 && imemo_type_imemo_iseq == 7",
    "ruby_id_types_RUBY_ID_SCOPE_SHIFT == 4",
];

#[derive(clap::Args)]
pub struct Args {
    /// Such as 3.4.8 [default: every release that the table lacks]
    versions: Vec<String>,
}

fn parse(version: &str) -> Option<[u32; 3]> {
    let numbers: Option<Vec<u32>> = version.split(['.', '_']).map(|n| n.parse().ok()).collect();
    numbers?.try_into().ok()
}

pub fn add(sh: &Shell, args: &Args) -> Result<()> {
    let table = sh.read_file(TABLE).unwrap_or_default();
    let row_of = |row: &str| Some((parse(row.split('\t').next()?)?, row.to_owned()));
    let mut rows: BTreeMap<_, _> = table.lines().filter_map(row_of).collect();

    let work = sh.create_temp_dir()?;
    let manifest = work.path().join("Cargo.toml");
    let package = "[package]\nname = 'layouts'\nedition = '2021'\n";
    sh.write_file(&manifest, format!("{package}[dependencies]\n{BINDINGS} = '*'\n"))?;
    sh.write_file(work.path().join("src/lib.rs"), "")?;
    let vendor = work.path().join("vendor");
    cmd!(sh, "cargo vendor -q --respect-source-config --manifest-path {manifest} {vendor}")
        .run()?;
    let bindings = vendor.join(BINDINGS).join("src");

    let mut wanted = Vec::new();
    for version in &args.versions {
        wanted.push(parse(version).with_context(|| format!("{version} is not like 3.4.8"))?);
    }
    if wanted.is_empty() {
        let version_of = |file: &Path| parse(file.file_stem()?.to_str()?.strip_prefix("ruby_")?);
        let known = sh.read_dir(&bindings)?.into_iter().filter_map(|file| version_of(&file));
        wanted.extend(known.filter(|version| *version >= OLDEST && !rows.contains_key(version)));
    }
    for version in wanted {
        let row = row(sh, work.path(), &bindings, version)?;
        println!("{row}");
        rows.insert(version, row);
    }
    let header: Vec<_> = COLUMNS.iter().map(|(column, ..)| *column).collect();
    let rows: Vec<_> = rows.into_values().collect();
    let table = format!("{PREAMBLE}\nversion\t{}\n{}\n", header.join("\t"), rows.join("\n"));
    Ok(sh.write_file(TABLE, table)?)
}

fn row(sh: &Shell, work: &Path, bindings: &Path, version: [u32; 3]) -> Result<String> {
    let name = version.map(|number| number.to_string()).join(".");
    ensure!(version >= OLDEST, "Ruby {name} is older than 3.1, which the profiler needs");
    let bindings = sh
        .read_file(bindings.join(format!("ruby_{}.rs", name.replace('.', "_"))))
        .with_context(|| format!("the latest {BINDINGS} has no Ruby {name}"))?;
    let mut main = format!("use std::mem::offset_of;\nfn main() {{\nprint!(\"{name}\");\n");
    for assumption in ASSUMPTIONS {
        main += &format!("assert!({assumption});\n");
    }
    for (_, sign, value) in COLUMNS {
        let value = if bindings.contains(sign) { value } else { "0" };
        main += &format!("print!(\"\\t{{}}\", {value});\n");
    }
    let (source, program) = (work.join("row.rs"), work.join("row"));
    sh.write_file(&source, format!("{bindings}\n{main}}}\n"))?;
    let changed = || format!("Ruby {name} has changed in a way that the profiler must be taught");
    let compile = cmd!(sh, "rustc --edition 2021 --cap-lints allow -o {program} {source}");
    compile.quiet().run().with_context(changed)?;
    sh.cmd(program).read().with_context(changed)
}
