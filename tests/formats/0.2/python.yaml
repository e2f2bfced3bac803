tools: {from: "counter.py:tools"}
real: {python: "counter.py:Counter", offline: true}
environment: counter.py:Loud
tasks: [{from: "counter.py:tasks"}]
