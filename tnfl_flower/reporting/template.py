"""The HTML template of all reports. It is a module because Flower's bundle omits HTML files."""

PAGE_TEMPLATE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>TNFL report</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #202124; background: #fff;
       max-width: 52rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #dadce0; }
img { width: 100%; }
.caption { color: #5f6368; font-size: .9rem; }
.highlights { display: flex; flex-wrap: wrap; gap: 1rem 2.5rem; margin: 1.5rem 0; }
.highlights b { display: block; font-size: 1.8rem; color: #0072B2; }
.scroll { overflow-x: auto; margin: 1rem 0; }
table { border-collapse: collapse; width: 100%; font-size: .9rem;
        font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .5rem; text-align: right; border-bottom: 1px solid #eee; }
td { white-space: nowrap; }
th:first-child, td:first-child, .text { text-align: left; }
td.text { white-space: normal; }
</style>
</head>
<body>
<h1>{{ page.title }}</h1>
<p>{{ page.introduction }}</p>
{% if page.highlights %}
<div class="highlights">
{% for value, label in page.highlights %}<div><b>{{ value }}</b>{{ label }}</div>{% endfor %}
</div>
{% endif %}
{% for panel in page.panels %}
{% if loop.changed(panel.section) and panel.section %}<h2>{{ panel.section }}</h2>{% endif %}
{% if panel.title %}<h3>{{ panel.title }}</h3>{% endif %}
{% if panel.svg %}
<img alt="{{ panel.title or panel.section }}" src="{{ panel.svg | to_data_url }}">
<p class="caption">{{ panel.caption }}
{% if panel.name %}Files: figures/{{ panel.name }}.svg and .csv.{% endif %}</p>
{% endif %}
{% set table = panel.displayed_table %}
{% set has_table = table is not none and table | length %}
{% if has_table %}
<div class="scroll"><table>
<tr>{% for name in table %}
<th{% if table[name].dtype.kind == "O" %} class="text"{% endif %}>
{{- name | replace("_", " ") }}</th>{% endfor %}</tr>
{% for row in table.itertuples(index=False) %}
<tr>{% for value in row %}
{% set name = table.columns[loop.index0] %}
<td{% if table[name].dtype.kind == "O" %} class="text"{% endif %}>
{{- value | format_cell(panel.formats.get(name, "")) }}</td>{% endfor %}</tr>
{% endfor %}
</table></div>
{% endif %}
{% if not panel.svg %}<p{% if has_table %} class="caption"{% endif %}>{{ panel.caption }}</p>
{% endif %}
{% endfor %}
<p class="caption">{{ page.footer }}
{% if versions %}Versions:
{% for name, version in versions.items() %}{{ name }} {{ version }}{{ "." if loop.last else ", " }}
{%- endfor %}{% endif %}</p>
</body>
</html>
"""
