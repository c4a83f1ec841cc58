# A task that runs once, on input from an init container. To run it again: minilet delete pod sum
apiVersion: v1
kind: Pod
metadata:
  name: sum
spec:
  restartPolicy: OnFailure
  initContainers:
    - name: prepare
      image: minilet.test/example:1
      command: [sh, -c, "seq 1 100 >/data/numbers"]
      volumeMounts:
        - name: data
          mountPath: /data
  containers:
    - name: add
      image: minilet.test/example:1
      command: [awk, '{ sum += $1 } END { print "The sum is", sum }', /data/numbers]
      volumeMounts:
        - name: data
          mountPath: /data
          readOnly: true
  volumes:
    - name: data
      emptyDir: {}
