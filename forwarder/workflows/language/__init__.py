"""`${...}`: the part of JavaScript and Moment.js that workflow files use, with no way to loop or do I/O."""
