package payload

import "testing"

func TestOnlyTheMarkedKernelIsTheGuest(t *testing.T) {
	for cmdline, want := range map[string]bool{
		"root=/dev/nvme0n1 " + KernelMark + " hugepages=32\n": true,
		KernelMark + "\n":               true,
		"root=/dev/sda1 quiet\n":        false,
		"hostname=" + KernelMark + "\n": false,
		"":                              false,
	} {
		if err := checkCommandLine(cmdline); (err == nil) != want {
			t.Errorf("command line %q: got %v, want accepted = %v", cmdline, err, want)
		}
	}
}
