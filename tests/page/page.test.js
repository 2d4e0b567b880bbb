// One file, so that each browser starts once.
import "./model.js";
import "./programs.js";
import "./reading.js";
import "./traces.js";
