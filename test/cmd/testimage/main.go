// Testimage writes an OCI archive from this machine's static busybox.
//
//	testimage ARCHIVE           the example image
//	testimage ARCHIVE TESTAPP   the test image, which also has /testapp
package main

import (
	"log"
	"os"

	"github.com/minilet/minilet/test/internal/image"
	"github.com/minilet/minilet/test/testhost"
)

func main() {
	log.SetFlags(0)
	var err error
	switch args := os.Args[1:]; len(args) {
	case 1:
		err = image.Write(args[0], image.Example)
	case 2:
		err = image.Write(args[0], testhost.Image, args[1])
	default:
		log.Fatal("usage: testimage ARCHIVE [TESTAPP]")
	}
	if err != nil {
		log.Fatal("testimage: ", err)
	}
}
