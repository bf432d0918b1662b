//! Imports run one way: no file of a crate, and no folder, depends on itself through others.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::{self, Visit};

type Module = Vec<String>;
type Graph = BTreeMap<Module, BTreeSet<Module>>;

/// The paths that one file names, outside its tests, each from the crate's root.
#[derive(Default)]
struct File {
    module: Module,
    used: Vec<Module>,
    re_exported: Vec<Module>,
}

impl File {
    fn absolute(&self, path: &[String]) -> Option<Module> {
        let supers = path.iter().take_while(|part| *part == "super").count();
        match path[0].as_str() {
            "crate" => Some(path[1..].to_vec()),
            "self" => Some([&self.module, &path[1..]].concat()),
            "super" => Some([&self.module[..self.module.len() - supers], &path[supers..]].concat()),
            _ => None,
        }
    }
}

fn flatten(tree: &syn::UseTree, start: &[String]) -> Vec<Module> {
    let with = |name: &syn::Ident| [start, &[name.to_string()]].concat();
    match tree {
        syn::UseTree::Path(path) => flatten(&path.tree, &with(&path.ident)),
        syn::UseTree::Name(name) => vec![with(&name.ident)],
        syn::UseTree::Rename(rename) => vec![with(&rename.ident)],
        syn::UseTree::Glob(_) => vec![start.to_vec()],
        syn::UseTree::Group(group) => group.items.iter().flat_map(|t| flatten(t, start)).collect(),
    }
}

impl Visit<'_> for File {
    /// An inline module holds only tests or re-exports.
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let paths =
            Vec::from_iter(flatten(&item.tree, &[]).iter().filter_map(|p| self.absolute(p)));
        if !matches!(item.vis, syn::Visibility::Inherited) {
            self.re_exported.extend(paths.clone());
        }
        self.used.extend(paths);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let parts = Vec::from_iter(path.segments.iter().map(|part| part.ident.to_string()));
        self.used.extend(self.absolute(&parts).filter(|_| parts.len() > 1));
        visit::visit_path(self, path);
    }
}

fn read(folder: &Path, parent: &[String], files: &mut BTreeMap<Module, File>) {
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let is_test = ["tests", "interleavings", "snapshots"].contains(&name.as_str());
        let own = (name != "mod" && name != "lib").then_some(name);
        let module = Vec::from_iter(parent.iter().cloned().chain(own));
        if path.is_dir() {
            read(&path, &module, files);
        } else if path.extension().is_some_and(|extension| extension == "rs") && !is_test {
            let mut file = File { module: module.clone(), ..File::default() };
            file.visit_file(&syn::parse_file(&std::fs::read_to_string(path).unwrap()).unwrap());
            files.insert(module, file);
        }
    }
}

/// The file that defines what `path` names.
fn home(path: &[String], files: &BTreeMap<Module, File>) -> Module {
    let depth = (0..=path.len()).rfind(|&depth| files.contains_key(&path[..depth])).unwrap();
    let source = files[&path[..depth]].re_exported.iter().find(|p| p.last() == path.get(depth));
    source.map_or_else(|| path[..depth].to_vec(), |source| home(source, files))
}

/// What is left after removing, again and again, all that imports nothing that is left.
fn cycles(mut graph: Graph) -> Graph {
    loop {
        let left = BTreeSet::from_iter(graph.keys().cloned());
        graph.retain(|from, to| to.iter().any(|to| to != from && left.contains(to)));
        if graph.len() == left.len() {
            return graph;
        }
    }
}

#[test]
fn no_crate_has_an_import_cycle() {
    for name in
        ["cache-cli", "cache-core", "cache-macros", "cache-postgres", "cache-redis", "cache-syntax"]
    {
        let mut files = BTreeMap::new();
        read(
            &Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name).join("src"),
            &[],
            &mut files,
        );
        // Folders first, then files.
        for depth in [1, usize::MAX] {
            let (mut graph, cut) = (Graph::new(), |m: &Module| m[..m.len().min(depth)].to_vec());
            for (module, file) in &files {
                let homes = file.used.iter().map(|path| cut(&home(path, &files)));
                graph.entry(cut(module)).or_default().extend(homes);
            }
            assert!(graph.values().any(|imports| !imports.is_empty()), "{name} has no imports");
            assert_eq!(cycles(graph), Graph::new(), "in {name}");
        }
    }
}
