package directory

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Links can make a small tree look endless.
const maxEntries = 50_000

// tree is one walk over a directory. Entries have names, relative to the root and through any links, and places:
// absolute paths without links, which is what inotify reports.
type tree struct {
	files  map[string]string // name to place, with its last step not yet followed
	faults map[string]error  // by name: folders and links whose content is unknown
	loops  []string          // names of links that lead back to a folder around them

	folders   map[string][]string // place to names
	places    map[string]string   // a folder's name to its place
	populated map[string]bool     // names of the folders with a manifest somewhere inside
	links     map[string][]string // place to the names whose meaning depends on it
	watched   map[string]error    // by place
	ids       map[string]folderID // of the watched places
	watch     func(place string) error
	entries   int
}

// walk lists the manifests under an absolute path. It calls watch on each folder before reading it.
func walk(root string, watch func(place string) error) *tree {
	t := &tree{
		files: map[string]string{}, faults: map[string]error{},
		places: map[string]string{}, populated: map[string]bool{}, ids: map[string]folderID{},
		folders: map[string][]string{}, links: map[string][]string{}, watched: map[string]error{}, watch: watch,
	}
	if place, info, err := t.follow(".", "/", root); err != nil {
		t.faults["."] = fmt.Errorf("the directory %s %w", root, cause(err))
	} else {
		t.addFolder(".", place, info, nil)
	}
	return t
}

func (t *tree) follow(name, folder, target string) (string, fs.FileInfo, error) {
	return follow(folder, target, func(step string) {
		t.observe(filepath.Dir(step))
		if !slices.Contains(t.links[step], name) {
			t.links[step] = append(t.links[step], name)
		}
	})
}

// observe watches a folder. It asks again each time, since a link's target may have been made anew.
func (t *tree) observe(place string) {
	if _, isFolder := t.folders[place]; !isFolder {
		t.ids[place], t.watched[place] = identify(place), t.watch(place)
	}
}

func (t *tree) addFolder(name, place string, info fs.FileInfo, around []string) {
	inside := func(outer string) bool { return strings.HasPrefix(outer+"/", strings.TrimSuffix(place, "/")+"/") }
	if slices.ContainsFunc(around, inside) {
		t.loops = append(t.loops, name)
		return
	}
	t.observe(place)
	t.folders[place], t.places[name] = append(t.folders[place], name), place
	entries, err := os.ReadDir(place)
	switch t.entries += len(entries); {
	case err != nil:
		t.faults[name] = err
	case isWorldWritable(info):
		t.faults[name] = errWorldWritable
	case t.entries > maxEntries:
		t.faults[name] = fmt.Errorf("not read: the directory has more than %d entries", maxEntries)
	default:
		for _, e := range entries {
			if !isHidden(e.Name()) {
				t.addEntry(path.Join(name, e.Name()), place, e, append(around, place))
			}
		}
	}
}

func (t *tree) addEntry(name, folder string, e fs.DirEntry, around []string) {
	if e.IsDir() || e.Type() == fs.ModeSymlink {
		place, info, err := t.follow(name, folder, e.Name())
		switch {
		case err == nil && info.IsDir():
			t.addFolder(name, place, info, around)
			return
		case errors.Is(err, fs.ErrNotExist) && e.IsDir():
			return
		case err != nil && !isManifest(name): // it may have led to a folder
			t.faults[name] = err
		}
	}
	if isManifest(name) {
		t.files[name] = filepath.Join(folder, e.Name())
		for _, around := range foldersOf(name) {
			t.populated[around] = true
		}
	}
}

// read returns the content of a file. The error is fs.ErrNotExist only if its entry is gone, not if a link dangles.
func (t *tree) read(name string) ([]byte, error) {
	place := t.files[name]
	info, err := os.Lstat(place)
	if err == nil && info.Mode().Type() == fs.ModeSymlink {
		if place, _, err = t.follow(name, filepath.Dir(place), filepath.Base(place)); err != nil {
			return nil, errors.New("its link's target " + cause(err).Error())
		}
	}
	if err != nil {
		return nil, cause(err)
	}
	return readTrusted(place)
}

// unreadableFolder returns the folder around a name that could not be read, if there is one.
func (t *tree) unreadableFolder(name string) (folder string, found bool) {
	for _, folder := range foldersOf(name) {
		if t.faults[folder] != nil {
			return folder, true
		}
	}
	return "", false
}

// affected returns the files that a change at a place may have touched, or false if it may have changed the folders.
func (t *tree) affected(place string) (names []string, filesOnly bool) {
	if _, isWatched := t.watched[place]; isWatched {
		return nil, false
	}
	for _, name := range t.links[place] {
		if _, isFile := t.files[name]; !isFile {
			return nil, false
		}
		names = append(names, name)
	}
	for _, folder := range t.folders[filepath.Dir(place)] {
		if errors.Is(t.faults[folder], errUnmounted) {
			return nil, false
		}
		if isHidden(place) || t.faults[folder] != nil {
			continue
		}
		if info, err := os.Stat(place); err == nil && info.IsDir() {
			return nil, false
		}
		if name := path.Join(folder, filepath.Base(place)); isManifest(name) {
			t.files[name] = place
			names = append(names, name)
		} else if info, err := os.Lstat(place); err == nil && info.Mode().Type() == fs.ModeSymlink {
			return nil, false
		}
	}
	return names, true
}

// folderProblems returns what there is to say about folders, as if each were a file.
func (t *tree) folderProblems() map[string]File {
	folderProblems := map[string]File{}
	warn := func(name, text string) {
		folderProblems[name] = File{Name: name, Warnings: []Problem{{File: name, Cause: text}}}
	}
	for place, names := range t.folders {
		if err := t.watched[place]; err != nil {
			warn(names[0], fmt.Sprintf("cannot be watched, so changes take up to a minute: %v; check the fs.inotify sysctls", err))
		}
	}
	for _, name := range t.loops {
		warn(name, "skipped: this link leads back to a folder that holds it")
	}
	for name, err := range t.faults {
		folderProblems[name] = unreadable(name, cause(err))
	}
	return folderProblems
}
