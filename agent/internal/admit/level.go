package admit

import (
	"errors"
	"slices"
)

// ValidateLevel checks the flag pod-security. It refuses the empty name too, which an unset variable would give.
func ValidateLevel(level string) error {
	if !slices.Contains([]string{"privileged", "baseline", "restricted"}, level) {
		return errors.New("pod-security: must be privileged, baseline or restricted")
	}
	return nil
}
