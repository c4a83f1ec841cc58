# The least that a pod needs. Try: minilet logs hello
apiVersion: v1
kind: Pod
metadata:
  name: hello
spec:
  containers:
    - name: hello
      image: minilet.test/example:1 # busybox, built by `make run`; busybox:1.37 works too
      command:
        - sh
        - -c
        - |
          trap exit TERM # A container's first process ignores signals that it does not handle.
          echo "Hello from $(hostname)"
          sleep infinity & wait
