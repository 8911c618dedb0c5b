<gresources>
  <gresource prefix="/gst-dlpack">
    <file alias="font.ttf">DejaVuSans-Bold-ASCII.ttf</file>
  </gresource>
</gresources>
