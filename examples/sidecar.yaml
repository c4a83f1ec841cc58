# An app that logs to a file, and a sidecar that streams the file. Try: minilet logs -f clock -c shipper
apiVersion: v1
kind: Pod
metadata:
  name: clock
spec:
  initContainers:
    - name: shipper
      image: minilet.test/example:1
      restartPolicy: Always # This makes it a sidecar: it starts before the app and stops after it.
      command: [sh, -c, "trap exit TERM; touch /logs/app.log; tail -n +1 -F /logs/app.log & wait $!"]
      volumeMounts:
        - name: logs
          mountPath: /logs
  containers:
    - name: app
      image: minilet.test/example:1
      command:
        - sh
        - -c
        - |
          trap exit TERM
          while true; do
            date '+It is %T' >>/logs/app.log
            sleep 2 & wait
          done
      volumeMounts:
        - name: logs
          mountPath: /logs
  volumes:
    - name: logs
      emptyDir: {}
