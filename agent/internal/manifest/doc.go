// Package manifest turns files into valid, defaulted Kubernetes objects.
//
// A file is taken whole or not at all, and each of its problems has a line, a field and a cause. No message quotes a
// Secret's value. A Directory follows a tree of files, in which a mistake never takes an object out of force: only
// removing its declaration does.
//
// A file passes through parse (text to YAML nodes), decode (nodes to an API type), support (what minilet does with
// each field), and its kind's defaults and validation. A Directory joins a tree (what is on disk), a ledger (what
// is in force) and an archive (what survives a restart).
package manifest
