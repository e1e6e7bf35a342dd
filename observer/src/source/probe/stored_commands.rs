//! The command lines that did not fit in the ring. They are in two maps, so that the many short
//! ones need not each have room for the longest.

use super::{plain::Plain, syscall::MAX_WALK};
use aya::maps::{HashMap, MapData};
use bytemuck::Zeroable;
use observer_common::{SHORT_COMMAND_BYTES, StoredCommand};

/// By context.
pub struct StoredCommands {
    /// Each is the start of a [`StoredCommand`].
    pub short: HashMap<MapData, u64, [u8; SHORT_COMMAND_BYTES]>,
    pub long: HashMap<MapData, u64, Plain<StoredCommand>>,
}

impl StoredCommands {
    pub fn contexts(&self) -> Vec<u64> {
        self.short.keys().take(MAX_WALK).chain(self.long.keys().take(MAX_WALK)).flatten().collect()
    }

    pub fn take(&mut self, context: u64) -> Option<StoredCommand> {
        if let Ok(start) = self.short.get(&context, 0) {
            let _ = self.short.remove(&context);
            let mut command = StoredCommand::zeroed();
            bytemuck::bytes_of_mut(&mut command)[..SHORT_COMMAND_BYTES].copy_from_slice(&start);
            return Some(command);
        }
        let Plain(command) = self.long.get(&context, 0).ok()?;
        let _ = self.long.remove(&context);
        Some(command)
    }
}
