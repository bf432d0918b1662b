//! A manager's settings in the order in which they were given, so that the loaded ones can be replaced.

use super::settings::Settings;

#[derive(Debug, Clone, Default)]
pub(crate) struct Layers(Vec<Layer>);

#[derive(Debug, Clone)]
pub(crate) enum Layer {
    /// From a method of the builder that gives one setting.
    Code(Settings),
    /// From a file or the environment.
    Loaded(Settings),
}

impl Layers {
    pub(crate) fn push(&mut self, layer: Layer) {
        self.0.push(layer);
    }

    /// These layers, with `settings` in place of all that were loaded.
    pub(crate) fn reloaded(&self, settings: Settings) -> Self {
        let (mut layers, is_loaded) = (self.0.clone(), |l: &Layer| matches!(l, Layer::Loaded(_)));
        let later = layers.split_off(layers.iter().rposition(is_loaded).unwrap_or(layers.len()));
        let code = |layers: Vec<Layer>| layers.into_iter().filter(|layer| !is_loaded(layer));
        Self(code(layers).chain([Layer::Loaded(settings)]).chain(code(later)).collect())
    }

    /// Where two layers give one setting, the later wins.
    pub(crate) fn merged(&self) -> Settings {
        let mut merged = Settings::default();
        for Layer::Code(settings) | Layer::Loaded(settings) in &self.0 {
            merged.merge(settings.clone());
        }
        merged
    }
}
