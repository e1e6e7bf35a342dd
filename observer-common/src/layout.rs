//! The kernel fields that the probes read. Rust has no CO-RE, so the daemon finds their offsets in
//! the kernel's BTF and passes them in as constants.

/// The offset of an optional field that this kernel lacks.
pub const ABSENT: u32 = u32::MAX;

macro_rules! fields {
    ($($name:ident = $path:literal,)*) => {
        #[derive(Clone, Copy)]
        pub enum Field { $($name,)* }

        /// By [`Field`]: `struct.member.member[index]`, where an index is a number or an
        /// enumerator. `|` separates alternatives, and a leading `?` marks an optional field.
        pub const FIELD_PATHS: &[&str] = &[$($path,)*];
    };
}

pub const FIELDS_LEN: usize = FIELD_PATHS.len();

fields! {
    TaskFlags = "task_struct.flags",
    TaskState = "task_struct.__state|task_struct.state",
    TaskReferences = "task_struct.usage",
    TaskTgid = "task_struct.tgid",
    TaskLeader = "task_struct.group_leader",
    TaskParent = "task_struct.real_parent",
    TaskStart = "task_struct.start_time",
    TaskComm = "task_struct.comm",
    TaskCred = "task_struct.real_cred",
    TaskSignal = "task_struct.signal",
    TaskMm = "task_struct.mm",
    TaskCgroups = "task_struct.cgroups",
    TaskExecId = "task_struct.self_exec_id",
    TaskExitState = "task_struct.exit_state",
    TaskExitCode = "task_struct.exit_code",
    TaskExitSignal = "task_struct.exit_signal",
    TaskThreadNode = "task_struct.thread_node",
    TaskRuntime = "task_struct.se.sum_exec_runtime",
    TaskUtime = "task_struct.utime",
    TaskStime = "task_struct.stime",
    TaskMinorFaults = "task_struct.min_flt",
    TaskMajorFaults = "task_struct.maj_flt",
    TaskVoluntary = "task_struct.nvcsw",
    TaskInvoluntary = "task_struct.nivcsw",
    TaskReadBytes = "?task_struct.ioac.read_bytes",
    TaskWrittenBytes = "?task_struct.ioac.write_bytes",
    TaskRunDelay = "?task_struct.sched_info.run_delay",
    TaskDelays = "?task_struct.delays",
    DelaysBlockIo = "?task_delay_info.blkio_delay",
    StatsRunDelay = "?taskstats.cpu_delay_total",
    StatsBlockIoDelay = "?taskstats.blkio_delay_total",
    SignalStats = "?signal_struct.stats",
    SignalLive = "signal_struct.live",
    SignalThreads = "signal_struct.nr_threads",
    SignalThreadHead = "signal_struct.thread_head",
    SignalFlags = "signal_struct.flags",
    SignalExitCode = "signal_struct.group_exit_code",
    SignalOomMm = "signal_struct.oom_mm",
    SignalMaxRss = "signal_struct.maxrss",
    SignalRuntime = "signal_struct.sum_sched_runtime",
    SignalUtime = "signal_struct.utime",
    SignalStime = "signal_struct.stime",
    SignalMinorFaults = "signal_struct.min_flt",
    SignalMajorFaults = "signal_struct.maj_flt",
    SignalVoluntary = "signal_struct.nvcsw",
    SignalInvoluntary = "signal_struct.nivcsw",
    SignalReadBlocks = "signal_struct.inblock",
    SignalWrittenBlocks = "signal_struct.oublock",
    ActionHandler = "k_sigaction.sa.sa_handler",
    CredEuid = "cred.euid",
    MmArgStart = "mm_struct.arg_start",
    MmArgEnd = "mm_struct.arg_end",
    MmEnvStart = "mm_struct.env_start",
    MmEnvEnd = "mm_struct.env_end",
    MmPeak = "mm_struct.hiwater_rss",
    MmFilePages = "?mm_struct.rss_stat[MM_FILEPAGES].count|mm_struct.rss_stat.count[MM_FILEPAGES]",
    MmAnonPages = "?mm_struct.rss_stat[MM_ANONPAGES].count|mm_struct.rss_stat.count[MM_ANONPAGES]",
    MmSharedPages = "?mm_struct.rss_stat[MM_SHMEMPAGES].count|mm_struct.rss_stat.count[MM_SHMEMPAGES]",
    MmStartCode = "mm_struct.start_code",
    MmEndCode = "mm_struct.end_code",
    MmStartStack = "mm_struct.start_stack",
    TaskThreadPointer = "task_struct.thread.fsbase|task_struct.thread.uw.tp_value",
    TaskSignalStack = "task_struct.sas_ss_sp",
    TaskSignalStackSize = "task_struct.sas_ss_size",
    ContextStack = "?ucontext.uc_stack",
    ContextSp = "?ucontext.uc_mcontext.sp",
    MmExecutable = "mm_struct.exe_file",
    FileInode = "file.f_inode",
    InodeNumber = "inode.i_ino",
    RegistersGoroutine = "pt_regs.r14|pt_regs.regs[28]",
    RegistersSp = "pt_regs.sp",
    RegistersPc = "pt_regs.ip|pt_regs.pc",
    SetUnified = "css_set.dfl_cgrp",
    SetPids = "?css_set.subsys[pids_cgrp_id]",
    SetMemory = "?css_set.subsys[memory_cgrp_id]",
    CssCgroup = "cgroup_subsys_state.cgroup",
    CgroupNode = "cgroup.kn",
    CgroupLevel = "cgroup.level",
    CgroupRoot = "cgroup.root",
    RootHierarchy = "cgroup_root.hierarchy_id",
    NodeId = "kernfs_node.id",
    NodeName = "kernfs_node.name",
    NodeParent = "kernfs_node.__parent|kernfs_node.parent",
}
