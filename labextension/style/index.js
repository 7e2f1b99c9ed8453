import './base.css';
import './panel.css';
import './graph.css';
import './values.css';
