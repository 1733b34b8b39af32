//! Where CUDA was initialised, as text: the user's line, the imports that led there, and the call.

use anstyle::Effects;

use super::style::{Style, indented};
use crate::model::{
    Clue, ClueKind, CudaInit, FakeGpu, Frame, PythonFrame, Record, Stack, StepRef, Verdict,
};
use crate::text::{self, printable};

/// The lines that import a module, outermost first, and then the line that the last module ran.
fn imports(stack: &Stack) -> Vec<&PythonFrame> {
    let is_pytests = |frame: &PythonFrame| frame.file.contains("/_pytest/");
    let inside_pytest = stack.python.iter().rposition(is_pytests).unwrap_or(stack.python.len());
    let (mut chain, mut is_importing, mut has_import) = (Vec::new(), false, false);
    for frame in &stack.python[..inside_pytest] {
        if frame.is_importlib() {
            (is_importing, has_import) = (true, true);
        } else if frame.is_agents() || is_pytests(frame) {
            is_importing = false;
        } else if !frame.is_standard() && (std::mem::take(&mut is_importing) || frame.is_module()) {
            chain.push(frame);
        }
    }
    chain.reverse();
    if has_import && chain.len() > 1 { chain } else { Vec::new() }
}

impl Style {
    pub(super) fn source_line(self, frame: &PythonFrame) -> String {
        let source = frame.source.as_deref().unwrap_or_default();
        format!("{}  {source}", self.place(frame)).trim_end().to_owned()
    }

    /// Where something happened, as the rest of a sentence: in which step, and at which line.
    pub fn whereabouts(self, step: Option<&StepRef>, stack: Option<&Stack>) -> String {
        let in_step = step.map(|step| format!(" in {step}")).unwrap_or_default();
        let joint = if step.is_some() { "," } else { "" };
        let in_native = |frame: &Frame| {
            let library = frame.library.as_deref().unwrap_or_default();
            format!("{in_step}{joint} in {} ({library})", text::shorten(&frame.brief(), 100))
        };
        match stack.map(|stack| (stack.users_line(), stack.native_caller())) {
            Some((Some(line), _)) => format!("{in_step}{joint} at {}", self.source_line(line)),
            Some((None, Some(frame))) => in_native(frame),
            Some((None, None)) | None => in_step,
        }
    }

    pub(super) fn initialisation(self, step: Option<&StepRef>, stack: &Stack) -> Vec<String> {
        if stack.native.is_empty() {
            return vec!["CUDA was initialised before forkcheck began to watch".to_owned()];
        }
        let mut lines =
            vec![format!("CUDA was initialised{}", self.whereabouts(step, Some(stack)))];
        let imports = imports(stack);
        if !imports.is_empty() {
            lines.push("the imports that led there:".to_owned());
            lines.extend(imports.iter().map(|frame| format!("  {}", self.source_line(frame))));
        }
        lines.push("the call:".to_owned());
        let is_shown = |frame: &Frame| self.verbose || !frame.is_inside_cuda();
        let mut shown = Stack { holds_gil: false, ..stack.clone() };
        shown.native.retain(is_shown);
        for frame in &mut shown.python {
            let kept_before = |at| stack.native.iter().take(at).filter(|it| is_shown(it)).count();
            frame.native_index = frame.native_index.map(kept_before);
        }
        lines.extend(self.frames(&shown, false));
        lines
    }

    /// The call that a finding about CUDA is for.
    pub(super) fn cuda_call(self, clue: &Clue, stack: &Stack) -> Vec<String> {
        if clue.kind == ClueKind::CudaInit {
            return self.initialisation(None, stack);
        }
        let place = self.whereabouts(None, Some(stack));
        let mut lines = vec![clue.detail.clone()];
        if !place.is_empty() {
            lines.push(format!(" {place}"));
        }
        lines.extend(self.frames(stack, false).into_iter().filter(|_| self.verbose));
        lines
    }

    /// An initialisation that is neither denied nor followed by a fork.
    pub fn cuda_init(self, init: &CudaInit) -> String {
        let heading = self.paint(Effects::BOLD.into(), printable(&init.process));
        let lines = self.initialisation(init.step.as_ref(), &init.stack);
        format!("{}  {heading}\n{}", self.warning("note"), indented(&lines))
    }
}

pub const FAKED: &str = "the GPU was faked";

/// What a reader must know of a run with `--fake-gpu`, beyond [`FAKED`].
pub fn caveats(fake: &FakeGpu) -> Vec<String> {
    let FakeGpu { real_driver, was_hidden, .. } = fake;
    let real = real_driver
        .as_ref()
        .map(|path| format!("a real driver was loaded in place of the stand-in: {path}"));
    let hidden = was_hidden
        .then(|| "CUDA_VISIBLE_DEVICES hid the faked GPU, so a call of cuInit failed".to_owned());

    real.into_iter().chain(hidden).collect()
}

impl Record {
    /// Whether the record is a failure that a faked GPU could have brought about.
    pub fn may_need_real_gpu(&self) -> bool {
        matches!(self.verdict(), Verdict::Error | Verdict::Crash)
            && self.outcome.finding.as_ref().is_none_or(|finding| finding.cuda_clue().is_none())
    }
}

/// The ways to avoid an initialisation that its stack supports, the most particular first.
pub fn remedies(init: &Stack) -> Vec<String> {
    const QUESTIONS: [&str; 10] = [
        "is_available",
        "device_count",
        "getDeviceCount",
        "GetDeviceCount",
        "get_device_capability",
        "get_device_name",
        "get_device_properties",
        "getDeviceProperties",
        "is_bf16_supported",
        "get_current_target",
    ];
    // The frames outside the innermost module only imported it.
    let end = init.python.iter().position(PythonFrame::is_importlib).unwrap_or(init.python.len());
    let frames = &init.python[..end];
    let line = frames.first().and_then(|frame| frame.source.as_deref()).unwrap_or_default();
    let is_asked = |question: &&str| {
        line.contains(question) || frames.iter().any(|frame| frame.function == *question)
    };
    // `get_device_capability` and its kin ask `is_available` too, and would go on to `cuInit`.
    let mut in_torch_cuda = frames.iter().filter(|frame| frame.file.contains("/torch/cuda/"));
    let asks_torch =
        in_torch_cuda.next_back().is_some_and(|frame| frame.function == "is_available");
    let mut ways = Vec::new();
    if init.native.iter().any(|frame| frame.is_in("libnvrtc")) {
        ways.push("give NVRTC `--no-cache`, as its cache initialises CUDA");
    } else if asks_torch {
        ways.push("set `PYTORCH_NVML_BASED_CUDA_CHECK=1`, with which `is_available` asks NVML");
    } else if QUESTIONS.iter().any(is_asked) {
        ways.push("ask NVML (`pynvml`) about the device, which leaves CUDA uninitialised");
    }
    if end < init.python.len() {
        ways.push("move that call out of the import, into the function that needs it");
    } else {
        ways.push("move that call after the last fork");
    }
    ways.into_iter().map(str::to_owned).collect()
}
