//! The window of each shadow that is compared, which starts afresh when the shadow is no longer what it was.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use nodepulse_diff::Tally;

use super::{bucket::Pair, window::Window};
use crate::{
    model::{Comparison, Key, Shadow},
    verdict::mirror::{Outlet, Plan},
};

/// Clones share the windows.
#[derive(Clone, Default)]
pub(crate) struct Comparisons(Arc<Mutex<BTreeMap<Key, BTreeMap<Names, Entry>>>>);

/// Those of a shadow and of its control.
type Names = (Arc<str>, Option<Arc<str>>);

#[derive(Default)]
struct Entry {
    /// Of each rule that leads to the shadow.
    options: Vec<Arc<Comparison>>,
    /// The shadow's last ready pods, and the control's.
    pods: [HashSet<Shadow>; 2],
    window: SharedWindow,
}

/// A copy that is under way keeps the window that it began in, so its pair is never counted for a later shadow.
#[derive(Clone, Default)]
pub(crate) struct SharedWindow(Arc<Mutex<Window>>);

impl SharedWindow {
    pub fn record(&self, pair: &Pair) {
        lock(&self.0).record(pair, Instant::now());
    }
}

impl Comparisons {
    /// Keeps a window for each comparison of a plan, and no other.
    pub fn follow(&self, plan: &Plan) {
        let mut planned = BTreeMap::<Key, BTreeMap<Names, Entry>>::new();
        for ruleset in plan.taps.values().flat_map(|tapped| &tapped.rulesets) {
            for outlet in ruleset.outlets() {
                let Some(comparison) = &outlet.comparison else { continue };
                let entry = planned.entry(ruleset.service.clone()).or_default().entry(names(outlet)).or_default();
                if !entry.options.contains(&comparison.options) {
                    entry.options.push(comparison.options.clone());
                }
                let control = comparison.control.as_ref();
                entry.pods = [outlet.pods.clone(), control.map(|control| control.pods.clone()).unwrap_or_default()];
            }
        }

        let mut current = lock(&self.0);
        for (service, shadows) in &mut planned {
            for (names, entry) in shadows {
                if let Some(old) = current.get_mut(service).and_then(|shadows| shadows.remove(names)) {
                    entry.succeed(old);
                }
            }
        }
        *current = planned;
    }

    pub fn window(&self, service: &Key, outlet: &Outlet) -> Option<SharedWindow> {
        Some(lock(&self.0).get(service)?.get(&names(outlet))?.window.clone())
    }

    /// The Services that are compared on this node.
    pub fn services(&self) -> Vec<Key> {
        lock(&self.0).keys().cloned().collect()
    }

    /// One for each shadow of a Service.
    pub fn tallies(&self, service: &Key) -> Vec<Tally> {
        let window = |(names, entry): (&Names, &Entry)| (names.clone(), entry.window.clone());
        let windows: Vec<_> = lock(&self.0).get(service).into_iter().flatten().map(window).collect();
        let tally = |((shadow, control), window): (Names, SharedWindow)| Tally {
            shadow: shadow.to_string(),
            control: control.as_deref().map(Into::into),
            ..lock(&window.0).tally(Instant::now())
        };
        windows.into_iter().map(tally).collect()
    }
}

impl Entry {
    /// Takes over an earlier plan's window, unless the options or the pods have changed. A shadow that crashes and comes
    /// back is still the same, and must not be rid of its record by that.
    fn succeed(&mut self, old: Self) {
        for (pods, old_pods) in self.pods.iter_mut().zip(&old.pods) {
            if pods.is_empty() {
                pods.clone_from(old_pods);
            }
        }
        if self.options == old.options && self.pods == old.pods {
            self.window = old.window;
        }
    }
}

fn names(outlet: &Outlet) -> Names {
    let control = outlet.comparison.as_ref().and_then(|comparison| comparison.control.as_ref());
    (outlet.shadow.clone(), control.map(|control| control.shadow.clone()))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
