//! The unwind tables and symbols of the libraries that a process has mapped.

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeSet, HashMap};
use std::ops::{Deref, Range};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use memmap2::Mmap;
use nix::unistd::Pid;
use object::read::elf::{ElfFile64, Sym};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol};
use procfs::process::{MMapPath, MemoryMap};

use crate::sys::arch::{self, Unwinder};
use crate::sys::proc;

type Elf<'a> = ElfFile64<'a, object::LittleEndian>;

/// A part of a mapped file. Nothing is copied: a compiler's library can be hundreds of megabytes.
#[derive(Clone, Default)]
pub struct Section(Option<Rc<Mmap>>, Range<usize>);

impl Deref for Section {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.as_ref().and_then(|file| file.get(self.1.clone())).unwrap_or_default()
    }
}

/// One ELF file. Its addresses are the file's own, so that it serves every process that maps it.
pub struct Library {
    pub name: String,
    file: Rc<Mmap>,
    /// The range of file offsets of each loaded segment, and its address.
    segments: Vec<(Range<u64>, u64)>,
    /// The end of its last segment, zeroed data included.
    pub extent: u64,
    pub unwinder: Unwinder<Section>,
    names: HashMap<u64, Option<String>>,
    exports: HashMap<&'static str, Option<u64>>,
    /// The file's own addresses of its compare-and-swap instructions.
    swaps: Option<Vec<u64>>,
    passes: usize,
    /// Every symbol's extent and the place of its name in the file, by address.
    index: Vec<(Range<u64>, Range<usize>)>,
}

/// The size of a file, and the time of its last change.
type Version = (u64, i64, i64);
type Opened = HashMap<(PathBuf, u64, Option<Version>), Option<&'static RefCell<Library>>>;

thread_local! {
    /// The files opened so far, by path, inode and version. They are kept for the keeper's life.
    static OPENED: RefCell<Opened> = RefCell::default();
}

impl Library {
    /// The library behind a mapping of the thread `tid`.
    pub fn of(tid: Pid, map: &MemoryMap) -> Option<RefMut<'static, Library>> {
        let MMapPath::Path(path) = &map.pathname else {
            return None;
        };
        let open = || {
            let name = path.file_name()?.to_string_lossy();
            // A program that a build has replaced can still be read through its process.
            let exe = PathBuf::from(format!("/proc/{tid}/exe"));
            let is_exe = exe.read_link().is_ok_and(|exe| exe == *path);
            // `/proc` gives the path from our root where it can, as after a `chroot`.
            let in_own_root = Some(proc::path_for(tid, path)).filter(|path| path.exists());
            let file = if is_exe { &exe } else { in_own_root.as_ref().unwrap_or(path) };
            let library = Library::open(name.trim_end_matches(" (deleted)"), file)?;
            Some(&*Box::leak(Box::new(RefCell::new(library))))
        };
        // `cp` rewrites a library in place, so that its inode stays.
        let version = path.metadata().ok().map(|it| (it.len(), it.ctime(), it.ctime_nsec()));
        let key = (path.clone(), map.inode, version);
        OPENED
            .with_borrow_mut(|opened| *opened.entry(key).or_insert_with(open))
            .map(RefCell::borrow_mut)
    }

    fn open(name: &str, path: &Path) -> Option<Library> {
        // Opening a device that a driver has mapped could have effects.
        let file =
            Rc::new(crate::sys::mapped_file::map(Some(path).filter(|path| path.is_file())?)?);
        let elf = Elf::parse(&**file).ok()?;
        let unwinder = Unwinder::new(&|name| {
            let section = elf.section_by_name(name)?;
            let (start, size) = section.file_range()?;
            let bytes =
                Section(Some(file.clone()), start as usize..start.checked_add(size)? as usize);
            Some((section.address()..section.address().checked_add(section.size())?, bytes))
        });
        let segments = elf.segments().map(|segment| {
            let (start, size) = segment.file_range();
            (start..start.saturating_add(size), segment.address())
        });
        Some(Library {
            name: name.to_owned(),
            segments: segments.collect(),
            extent: elf.segments().map(|s| s.address().saturating_add(s.size())).max()?,
            file: file.clone(),
            unwinder,
            names: HashMap::new(),
            exports: HashMap::new(),
            swaps: None,
            passes: 0,
            index: Vec::new(),
        })
    }

    /// The file's own address for one in a mapping of it.
    pub fn address_of(&self, map: &MemoryMap, mapped: u64) -> Option<u64> {
        let offset = mapped - map.address.0 + map.offset;
        let (range, address) = self.segments.iter().find(|(range, _)| range.contains(&offset))?;
        Some(offset - range.start + address)
    }

    /// Where a mapping holds one of the file's own addresses.
    fn mapped(&self, map: &MemoryMap, own: u64) -> Option<u64> {
        let offset = self.segments.iter().find_map(|(range, address)| {
            Some(own.checked_sub(*address)? + range.start).filter(|at| range.contains(at))
        })?;
        Some(offset.checked_sub(map.offset)? + map.address.0).filter(|&at| at < map.address.1)
    }

    /// Where a mapping holds a function that the file exports.
    pub fn mapped_export(&mut self, map: &MemoryMap, name: &'static str) -> Option<u64> {
        let own = self.export(name)?;
        self.mapped(map, own)
    }

    /// Where a mapping holds the functions whose names are `wanted`, with what that gave for each.
    pub fn functions<T>(
        &self,
        map: &MemoryMap,
        wanted: impl Fn(&[u8]) -> Option<T>,
    ) -> Vec<(u64, T)> {
        let mut found = Vec::new();
        self.each_symbol(|range, name| {
            found.extend(self.mapped(map, range.start).and_then(|at| Some((at, wanted(name())?))));
        });
        found
    }

    /// Where a mapping holds the file's compare-and-swap instructions.
    pub fn swaps(&mut self, map: &MemoryMap) -> Vec<u64> {
        let find = || {
            let elf = Elf::parse(&**self.file).ok()?;
            let text = elf.section_by_name(".text")?;
            let offsets = arch::find_swaps(text.data().ok()?).into_iter();
            Some(offsets.map(|offset| text.address() + offset as u64).collect())
        };
        let own = self.swaps.get_or_insert_with(|| find().unwrap_or_default()).clone();
        own.into_iter().filter_map(|address| self.mapped(map, address)).collect()
    }

    /// For code that has no symbol: the short functions that only jump to its beginning, as
    /// `__cxa_atexit` does to glibc's inner function.
    pub fn entry_to(&self, own: u64) -> Option<String> {
        const LONGEST_ENTRY: u64 = 32;
        const LONGEST_BODY: u64 = 512;
        let mut nearest = (own.saturating_sub(LONGEST_BODY), BTreeSet::new());
        self.each_symbol(|range, name| {
            let segment = self.segments.iter().find(|(offsets, address)| {
                (*address..address + offsets.end - offsets.start).contains(&range.start)
            });
            let is_short = range.end - range.start <= LONGEST_ENTRY;
            let code = segment.filter(|_| is_short).and_then(|(offsets, address)| {
                let offset = |at: u64| (at - address + offsets.start) as usize;
                self.file.get(offset(range.start)..offset(range.end))
            });
            let target = code.and_then(|code| arch::tail_jump(code, range.end));
            // Another function that begins in between rules out all that lie before it.
            let starts = [(Some(range.start), false), (target, true)];
            for (start, is_entry) in starts {
                let Some(start) = start.filter(|start| (nearest.0..=own).contains(start)) else {
                    continue;
                };
                if start > nearest.0 {
                    nearest = (start, BTreeSet::new());
                }
                nearest.1.extend(is_entry.then(|| crate::text::from_bytes(name())));
            }
        });
        let mut names = Vec::from_iter(nearest.1);
        names.sort_by_key(String::len);
        Some(crate::text::list(&names, "or")).filter(|_| !names.is_empty())
    }

    /// The file's own address of a function or variable that it exports.
    pub fn export(&mut self, name: &'static str) -> Option<u64> {
        *self.exports.entry(name).or_insert_with(|| {
            let elf = Elf::parse(&**self.file).ok()?;
            let mut defined = elf.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
            Some(defined.find(|symbol| symbol.name() == Ok(name))?.address())
        })
    }

    /// Looks up the names of many addresses in one pass over the symbols, for [`Self::name_at`].
    pub fn learn_names(&mut self, addresses: impl Iterator<Item = u64>) {
        let mut wanted: Vec<u64> = addresses.filter(|at| !self.names.contains_key(at)).collect();
        if wanted.is_empty() {
            return;
        }
        wanted.sort_unstable();
        wanted.dedup();
        let mut best: Vec<Option<Vec<u8>>> = vec![None; wanted.len()];
        // Of a function's aliases, the public one has the fewest underscores in front.
        let privacy = |name: &[u8]| name.iter().take_while(|&&c| c == b'_').count();
        let mut visit = |range: Range<u64>, name: &dyn Fn() -> Vec<u8>| {
            let first = wanted.partition_point(|&at| at < range.start);
            let covered = wanted[first..].iter().take_while(|&&at| at < range.end).count();
            for slot in &mut best[first..first + covered] {
                if slot.as_ref().is_none_or(|old| privacy(&name()) < privacy(old)) {
                    *slot = Some(name());
                }
            }
        };
        if self.is_indexed() {
            for &at in &wanted {
                let below =
                    &self.index[..self.index.partition_point(|(range, _)| range.start <= at)];
                let nearest = below.chunk_by(|a, b| a.0.start == b.0.start).next_back();
                for (range, name) in nearest.unwrap_or_default() {
                    visit(range.clone(), &|| self.file[name.clone()].to_vec());
                }
            }
        } else {
            self.each_symbol(|range, name| visit(range, &|| name().to_vec()));
        }
        let names = best.into_iter().map(|name| Some(demangle(&crate::text::from_bytes(&name?))));
        self.names.extend(wanted.into_iter().zip(names));
    }

    /// A finding asks for names once or twice, and a sweep a thousand times.
    fn is_indexed(&mut self) -> bool {
        const PASSES: usize = 8;
        self.passes += 1;
        if self.passes == PASSES {
            let mut index = Vec::new();
            self.each_symbol(|range, name| {
                let name = Some(name()).filter(|name| !name.is_empty());
                let start = name.map(|name| name.as_ptr() as usize - self.file.as_ptr() as usize);
                index.extend(
                    start.zip(name).map(|(start, name)| (range, start..start + name.len())),
                );
            });
            index.sort_by_key(|(range, _)| range.start);
            self.index = index;
        }
        self.passes >= PASSES
    }

    pub fn name_at(&self, address: u64) -> Option<String> {
        self.names.get(&address)?.clone()
    }

    /// Visits each function and variable. The name is read only on request, as that touches new pages.
    fn each_symbol<'a>(&'a self, mut visit: impl FnMut(Range<u64>, &dyn Fn() -> &'a [u8])) {
        let Ok(elf) = Elf::parse(&**self.file) else {
            return;
        };
        let endian = object::LittleEndian;
        for table in [elf.elf_symbol_table(), elf.elf_dynamic_symbol_table()] {
            for symbol in table.symbols() {
                let (start, size) = (symbol.st_value(endian), symbol.st_size(endian));
                if [object::elf::STT_FUNC, object::elf::STT_OBJECT].contains(&symbol.st_type())
                    && size > 0
                {
                    let name = || symbol.name(endian, table.strings()).unwrap_or_default();
                    visit(start..start.saturating_add(size), &name);
                }
            }
        }
    }
}

fn demangle(symbol: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return format!("{rust:#}");
    }
    // The suffixes are a symbol's version, and a compiler's `.cold` or `.isra.0`.
    let symbol = symbol.split(['@', '.']).next().unwrap_or(symbol);
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let cpp = cpp_demangle::Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"));
    let name = cpp.and_then(|cpp| cpp.demangle_with_options(&options).ok());
    crate::text::shorten(name.as_deref().unwrap_or(symbol), 1000)
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_are_demangled_without_noise() {
        for (symbol, name) in [
            ("_ZN4mlir11MLIRContextD2Ev.cold", "mlir::MLIRContext::~MLIRContext"),
            ("_ZN10rayon_core5latch4wait17h0123456789abcdefE", "rayon_core::latch::wait"),
            ("pthread_cond_destroy@@GLIBC_2.3.2", "pthread_cond_destroy"),
            ("f", "f"),
        ] {
            assert_eq!(super::demangle(symbol), name);
        }
    }
}
