// Package directory is the source that declares the objects of a tree of manifest files.
//
// A file is taken whole or not at all, and each of its problems has a line, a field and a cause. No message quotes a
// Secret's value. A mistake never takes an object out of force: only removing its declaration does.
//
// A file passes through parse (text to YAML nodes), decode (nodes to an API type) and package admit, whose errors are
// then given their lines. A Directory joins a tree (what is on disk) and an index (which file's version of each object is
// in force, and in its gap what may be about to go), and commits each change to the store.
package directory
