//! Tells the probe which processes run Python, and where their interpreter's state is.

use super::library::{Launcher, Library};
use crate::{
    model::Limit,
    profile::{mapping::Version, runtimes::runtime::Loaded},
    source::clock::now_ns,
};
use anyhow::Result;
use aya::maps::{self, Map, MapData};
use bytemuck::cast;
use foldhash::{HashMap, fast::FixedState};
use observer_common::{Image, PYTHON_IMAGES_MAX, PYTHON_RUNTIME, PythonProbe, python_program_key};
use std::hash::BuildHasher;

/// The Python of one exec, and of all its forks.
pub struct Instance {
    pub library: Library,
    pub binary: Version,
    bias: u64,
    /// The address of a launcher's pointer into the library.
    anchor: Option<u64>,
    is_in_executable: bool,
    pub registered_ns: u64,
    used_ns: u64,
}

impl Instance {
    /// What the probe reports. It goes by the layout, since the probe may have known only the program.
    pub fn runtime(&self) -> u32 {
        FixedState::default().hash_one(self.library.layout.as_ref().ok()) as u32 | PYTHON_RUNTIME
    }

    fn probe(&self, image: Image) -> Option<PythonProbe> {
        let state = self.library.state.wrapping_add(self.bias).wrapping_sub(image.start_code);
        let layout = *self.library.layout.as_ref().ok()?;
        Some(PythonProbe { anchor: 0, state, runtime: self.runtime(), pad: 0, layout })
    }

    /// One that holds wherever the program's files are loaded.
    fn probe_of_program(&self, image: Image) -> Option<PythonProbe> {
        if self.is_in_executable {
            return self.probe(image);
        }
        let anchor = self.anchor?.wrapping_sub(image.start_code);
        let state = self.library.state.wrapping_sub(self.library.main?);
        Some(PythonProbe { anchor, state, ..self.probe(image)? })
    }
}

pub struct Pythons {
    probes: maps::HashMap<MapData, [u8; size_of::<Image>()], [u8; size_of::<PythonProbe>()]>,
    instances: HashMap<Image, Instance>,
    /// Each with when it was last sampled.
    programs: HashMap<u64, u64>,
    /// The launcher that was seen last. A process's executable is registered before its libraries.
    launcher: Option<(Image, u64)>,
}

impl Pythons {
    pub fn open(probes: MapData) -> Result<Self> {
        let (instances, programs, launcher) = Default::default();
        let mut pythons =
            Self { probes: Map::HashMap(probes).try_into()?, instances, programs, launcher };
        for earlier in pythons.probes.keys().collect::<Result<Vec<_>, _>>()? {
            pythons.probes.remove(&earlier)?;
        }
        Ok(pythons)
    }

    fn set(&mut self, key: Image, probe: Option<PythonProbe>) {
        let key = cast::<_, [u8; _]>(key);
        // An unknown version was never in the map.
        let _ = match probe {
            Some(probe) => self.probes.insert(key, cast::<_, [u8; _]>(probe), 0),
            None => self.probes.remove(&key),
        };
    }

    pub fn register(&mut self, image: Image, loaded: &Loaded, time_ns: u64) {
        let &Loaded { interpreter, binary, bias, is_executable } = loaded;
        if let Some(Launcher(slot)) = interpreter.downcast_ref() {
            self.launcher = Some((image, slot.wrapping_add(bias)));
        }
        let Some(library) = interpreter.downcast_ref::<Library>() else { return };
        // An extension may bring a libpython of its own, which then lies unused.
        let stands = |old: &Instance| {
            (old.binary, old.bias) == (binary, bias) || old.is_in_executable && !is_executable
        };
        if self.instances.get(&image).is_some_and(stands) {
            return;
        }
        // Most belong to scripts that have ended, so this is no loss to be counted.
        if self.instances.len() >= PYTHON_IMAGES_MAX {
            let oldest =
                self.instances.iter().min_by_key(|(_, it)| it.used_ns).map_or(image, |it| *it.0);
            self.instances.remove(&oldest);
            self.set(oldest, None);
        }
        let instance = Instance {
            library: library.clone(),
            binary,
            bias,
            anchor: self.launcher.filter(|(its, _)| *its == image).map(|(_, slot)| slot),
            is_in_executable: is_executable,
            registered_ns: now_ns(),
            used_ns: time_ns,
        };
        self.set(image, instance.probe(image));
        self.instances.insert(image, instance);
    }

    /// Also registers its program, so that the probe knows the next such process from its start.
    pub fn sampled(&mut self, image: Image, program: u64, time_ns: u64) -> Option<&Instance> {
        let instance = self.instances.get_mut(&image)?;
        instance.used_ns = time_ns;
        if self.programs.insert(program, time_ns).is_none() {
            let probe = instance.probe_of_program(image);
            if !Limit::ProfilePythonNames.allows(self.programs.len() <= PYTHON_IMAGES_MAX) {
                let oldest = *self.programs.iter().min_by_key(|(_, used_ns)| **used_ns)?.0;
                self.programs.remove(&oldest);
                self.set(python_program_key(oldest), None);
            }
            self.set(python_program_key(program), probe);
        }
        self.instances.get(&image)
    }
}
