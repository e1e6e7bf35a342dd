//! Decodes what the probes write.

use crate::model::{
    CommandLine,
    command_line::{GAP, is_descriptor_path, spliced},
};
use bytemuck::Pod;
use observer_common::{ARGS_HEAD_MAX, CgroupBirth, Command, Reading, Title, kind};

pub enum Record {
    Reading(Reading),
    Command { command: Command, line: CommandLine },
    Title(Box<Title>),
    CgroupBirth(CgroupBirth),
}

fn take<T: Pod>(bytes: &mut &[u8]) -> Option<T> {
    Some(bytemuck::pod_read_unaligned(bytes.split_off(..size_of::<T>())?))
}

impl Record {
    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        match *bytes.first()? {
            kind::ALIVE..=kind::LEFT => take(&mut bytes).map(Self::Reading),
            kind::CGROUP_BIRTH => take(&mut bytes).map(Self::CgroupBirth),
            kind::COMMAND => {
                let command: Command = take(&mut bytes)?;
                Some(Self::Command { command, line: command_line(&command, bytes)? })
            }
            kind::TITLE => take(&mut bytes).map(Box::new).map(Self::Title),
            _ => None,
        }
    }
}

/// Takes apart the `text` that follows `command`.
pub fn command_line(command: &Command, mut text: &[u8]) -> Option<CommandLine> {
    let lens = [command.args_len, command.env_len, command.executable_len, command.cwd_len];
    let [args, env, executable, cwd] = lens.map(|len| text.split_off(..len.into()));
    Some(CommandLine {
        args: match args?.split_at_checked(ARGS_HEAD_MAX).filter(|_| command.argc != 0) {
            Some((head, tail)) => spliced(head, tail, command.argc as usize),
            None => args?.into(),
        },
        env: env?.into(),
        program: (executable?.strip_suffix(b"\0"))
            .filter(|_| args.is_some_and(is_descriptor_path))
            .unwrap_or_default()
            .into(),
        cwd: path_from_folders(cwd?),
        comm: command.origin.comm,
        replaces: command.replaces != 0,
        may_be_title: command.at_exec == 0,
        is_init: command.pid == 1,
        kernel_thread: false,
    })
}

/// `folders` are as [`Command::cwd_len`] describes.
fn path_from_folders(folders: &[u8]) -> Box<[u8]> {
    let Some(folders) = folders.strip_suffix(b"\0") else { return Box::default() };
    let mut names: Vec<&[u8]> = folders.rsplit(|byte| *byte == 0).collect();
    match names[..] {
        [b""] => names.push(b""),
        [b"", ..] => {}
        _ => names.insert(0, GAP.as_bytes()),
    }
    names.join(&b'/').into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folders_make_a_path() {
        for (folders, path) in [("", ""), ("\0", "/"), ("b\0a\0\0", "/a/b"), ("c\0b\0", "…/b/c")]
        {
            assert_eq!(*path_from_folders(folders.as_bytes()), *path.as_bytes());
        }
    }
}
