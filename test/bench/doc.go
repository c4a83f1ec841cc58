// Package bench is `make bench`. In one run on one throwaway host, it measures minilet beside the
// floor, a bare program that only calls containerd and CNI, and says which targets are met.
//
// To compare with another agent, implement subject and add it to the suite's subjects. To measure
// something else, write a method of suite that returns rows, and call it in run.
package bench
